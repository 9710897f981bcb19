"""Say how far a notebook's trial got, and what will be different on its host."""

from __future__ import annotations

from pathlib import Path

from envforge.cli.output import Output
from envforge.core.attempts import Attempt, Reached
from envforge.core.errors import printable
from envforge.core.target import Target
from envforge.formats.notebook import code_cells
from envforge.runtime.notebook import FAILED_COMMAND, RESTART
from envforge.runtime.trial.hosted import ANSWER, DRIVE, LOGIN, SECRET, TRACKER, UPLOAD

_DIFFERENCES = {
    SECRET: "reads the secret {}, which each user must add. The trial had none",
    ANSWER: "waits for an answer. The trial gave a placeholder",
    UPLOAD: "waits for an upload. The trial took uploads/ beside the notebook",
    DRIVE: "asks for access to Drive. The trial took drive/MyDrive beside the notebook",
    LOGIN: "needs a login. The trial skipped it",
    TRACKER: "starts {}, which waits for a login. To do without, set report_to='none' or WANDB_MODE=disabled",
    RESTART: "restarts the kernel, which ends `Run all`. The trial went on, and the lock needs no such line",
    FAILED_COMMAND: "has a command that failed here. The notebook went on",
}


def show_cells(attempt: Attempt, reached: Reached, target: Target, output: Output) -> None:
    first, last = reached.left[:1], reached.left[-1:]
    rest = f"; cell {first[0]} was not run" if first else ""
    rest = f"; cells {first[0]} to {last[0]} were not run" if first != last else rest
    verb = "trained in" if attempt.ok and attempt.steps else "failed in" if attempt.status else "ran to"
    output.result(f"The notebook {verb} cell {reached.cell}{rest}.")
    # A trial sets the variable itself, so only the text tells whether the notebook does.
    is_offline = any("WANDB_MODE" in cell.source for cell in code_cells(Path(reached.file)))
    lines = [
        f"cell {cell} {_DIFFERENCES[kind].format(printable(what))}"
        for kind, what, cell in reached.events
        if not (kind == TRACKER and is_offline)
    ]
    if lines:
        output.result("\n  ".join([f"Outside a trial, on {target.name}:", *dict.fromkeys(lines)]))
