"""Results go to stdout and everything else to stderr. Colour and animation need a terminal."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from envforge.cli.annotations import inert
from envforge.core.reporting import Reporter
from envforge.core.text import without_credentials

if TYPE_CHECKING:
    from rich.status import Status
    from rich.text import Text


# A notebook gives `!envforge` a terminal, but keeps every frame of a spinner.
_SET_IN_NOTEBOOKS = ("JPY_PARENT_PID", "COLAB_RELEASE_TAG")
SECONDS_OF_SILENCE = 7
_SECONDS_BEFORE_SPINNER = 0.4  # a quick command ends without importing rich


class Output(Reporter):
    def __init__(self, *, as_json: bool, quiet: bool, verbose: bool) -> None:
        self.as_json = as_json
        self.quiet = quiet
        self.verbose = verbose
        self._spinner: Status | None = None
        self._timer: threading.Timer | None = None
        self._status = ""
        self._last_printed = time.monotonic()
        self._spinner_lock = threading.Lock()

    @contextlib.contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Within the block, repeat the status after some seconds with no line and no spinner."""
        ended, started = threading.Event(), time.monotonic()

        def beat() -> None:
            while not ended.wait(SECONDS_OF_SILENCE / 10):
                now = time.monotonic()
                if not (self.quiet or self._spinner) and now - self._last_printed >= SECONDS_OF_SILENCE:
                    self._echo(f"[{now - started:.0f} s] {self._status or 'Still working'}", err=True)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def status(self, text: str) -> None:
        self._status = text
        # A running spinner replaces stderr, with what an old rich does not call a terminal.
        is_terminal = self._spinner is not None or sys.stderr.isatty()
        if self.quiet or not is_terminal or any(name in os.environ for name in _SET_IN_NOTEBOOKS):
            return
        with self._spinner_lock:
            if self._spinner is not None:
                self._spinner.update(self._label())
            elif self._timer is None:
                self._timer = threading.Timer(_SECONDS_BEFORE_SPINNER, self._start_spinner)
                self._timer.daemon = True
                self._timer.start()

    def _start_spinner(self) -> None:
        from rich.console import Console

        with self._spinner_lock:
            if self._timer is threading.current_thread():  # else it was cleared meanwhile
                self._spinner = Console(stderr=True).status(self._label())
                self._spinner.start()

    def _label(self) -> Text:
        from rich.text import Text

        return Text(without_credentials(self._status), overflow="ellipsis", no_wrap=True)

    def clear_status(self) -> None:
        with self._spinner_lock:
            if self._timer is not None:
                self._timer.cancel()
            if self._spinner is not None:
                self._spinner.stop()
            self._spinner = self._timer = None
            self._status = ""

    def note(self, text: str) -> None:
        if not self.quiet:
            self._print(text, err=True)

    def detail(self, text: str) -> None:
        if self.verbose:
            self._print(text, err=True)

    def result(self, text: str) -> None:
        """Print for people; with `--json` the object is the only result."""
        if not self.as_json:
            self._print(text, err=False)

    def json(self, document: dict[str, Any]) -> None:
        """Print the one object, if `--json` asked for it."""
        if self.as_json:
            self._print(json.dumps(document, indent=2), err=False)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        cells = [headers, *rows]
        widths = [max(len(row[column]) for row in cells) for column in range(len(headers))]
        heading, *body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        self.result("\n".join([click.style(heading, bold=True), *body]))

    def _print(self, text: str, *, err: bool) -> None:
        self.clear_status()
        self._echo(text, err=err)

    def _echo(self, text: str, *, err: bool) -> None:
        self._last_printed = time.monotonic()
        click.echo(inert(without_credentials(text)), err=err)
