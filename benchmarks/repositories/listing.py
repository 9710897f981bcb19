"""Read a list of projects: a TOML file with one `[[project]]` table for each, whose keys are `Project`'s fields."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path

import tomli


@dataclass(frozen=True)
class Project:
    repository: str  # OWNER/NAME
    commit: str
    command: str  # the training command as the README has it, without options: `python train.py`
    options: str = ""  # that make the run small, and point it at the tiny data
    # A script beside the list that writes the tiny data. It runs in the clone, by `uv run --script`, so it can name
    # the packages that it needs in a `# /// script` block.
    data: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # for the data script and the command, such as TORCH_HOME
    loopback: bool = False  # the command talks to its own processes, as torchrun does
    at_root: str | None = None  # a folder of the clone that the command also sees in /, for a path in the code

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    @property
    def words(self) -> list[str]:
        return shlex.split(f"{self.command} {self.options}")

    @property
    def script(self) -> str:
        """The command's script or module, also inside `sh -c '...'`."""
        words = " ".join(shlex.split(self.command)).split()
        scripts = [word for word in words if word.endswith((".py", ".sh"))]
        return scripts[0] if scripts else words[words.index("-m") + 1] if "-m" in words else words[0]


def read_list(path: Path) -> list[Project]:
    tables = tomli.loads(path.read_text(encoding="utf-8"))["project"]
    for table in tables:
        if "data" in table:
            table["data"] = str(path.resolve().parent / table["data"])
    return [Project(**table) for table in tables]
