"""Read what the processes of a trial report, and find out when it is over and whether any of them failed."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from envforge.core.attempts import Steps

Facts = dict[str, Any]  # all that one process has reported, as runtime/trial/ writes it


class Reports:
    def __init__(self, file: Path) -> None:
        self._file, self._read = file, 0
        self._processes: dict[int, Facts] = {}
        self.events: list[Any] = []  # of a notebook, in order

    def update(self) -> None:
        with self._file.open("rb") as file:
            file.seek(self._read)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self._read += len(line) + 1
            report = json.loads(line)
            if event := report.pop("event", None):
                self.events.append(event)
                self._excuse_commands()
            self._processes.setdefault(report["pid"], {}).update(report)

    def _excuse_commands(self) -> None:
        """A notebook goes on after a command that failed. Only one that had begun to train still counts."""
        for facts in self._processes.values():
            if "status" in facts and "steps" not in facts:
                facts["excused"] = True

    def values(self, key: str) -> list[Any]:
        return [facts[key] for facts in self._processes.values() if facts.get(key) is not None]

    def has_finished(self, pid: int) -> bool:
        return {"finished", "status"} <= self._processes.get(pid, {}).keys()

    def has_ended(self, pid: int) -> bool:
        return "status" in self._processes.get(pid, {})

    def steps(self) -> Steps:
        finite = self.values("finite")
        return Steps(
            taken=max(self.values("steps"), default=0),
            devices=tuple(sorted({device for devices in self.values("devices") for device in devices})),
            finite=all(finite) if finite else None,
            nonzero=any(self.values("nonzero")),
            changed=any(self.values("changed")),
            finite_loss=all(self.values("finite_loss")),
            finite_weights=all(self.values("finite_weights")),
        )

    def failure(self) -> int:
        """The status of a process that failed, or 0. A tool that does not use torch may say no with its status."""
        for facts in self._processes.values():
            is_job = "steps" in facts or facts.get("script") not in (None, "-c")
            if facts.get("status") and not facts.get("excused") and (is_job or facts.get("crashed")):
                return int(facts["status"])
        return 0

    def has_lost_a_rank(self) -> bool:
        """Whether one has died with no report: killed for its memory, or by a fault in native code."""
        self.update()
        scripts = {facts.get("script") for facts in self._processes.values() if "steps" in facts} - {None, "-c"}
        gone = self._processes.keys() - {process.pid for process in self.living()}
        self.update()  # it may have reported just now
        # A pool kills its workers when their work is done. So they count only if the trial cut that short.
        counts_workers = bool(self.values("finished"))
        return any(
            "status" not in facts or _has_failed_unseen(pid)
            for pid, facts in self._processes.items()
            if pid in gone and not facts.get("excused")
            if facts.get("script") in scripts or (counts_workers and "steps" in facts)
        )

    def living(self) -> Iterator[psutil.Process]:
        for pid, facts in self._processes.items():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                # A later process may have been given its pid. The boot time, and so this one, is exact to a second.
                if process.create_time() < facts["time"] + 1 and process.status() != psutil.STATUS_ZOMBIE:
                    yield process

    def is_settled(self, processes: list[psutil.Process]) -> bool:
        """Whether no process may still finish or fail: launchers, shells and data loaders only wait."""
        waiting: set[int] = set()
        for process in processes:
            if "steps" in self._processes.get(process.pid, {}):
                with contextlib.suppress(psutil.Error):
                    waiting.update(other.pid for other in (*process.parents(), *process.children(recursive=True)))
        return not any(self._is_at_work(process, process.pid in waiting) for process in processes)

    def _is_at_work(self, process: psutil.Process, is_related: bool) -> bool:
        facts = self._processes.get(process.pid, {})
        if self.has_finished(process.pid):
            return False
        try:
            state = process.status()
            if state == psutil.STATUS_ZOMBIE:
                return False
            if "steps" in facts or "status" in facts or state in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
                return True
            is_helper = "script" not in facts and "-c" in process.cmdline()  # such as multiprocessing's tracker
        except psutil.Error:
            return False
        return bool(facts) and not is_related and not is_helper


def _has_failed_unseen(pid: int) -> bool:
    """The hook cannot see the status of a `raise SystemExit`. Linux keeps it while the launcher waits for another."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return fields[0] == b"Z" and fields[-1] != b"0"
