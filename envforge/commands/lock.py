"""Lock to a file: where it goes, what it may replace, and whether it is up to date."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from envforge.commands.images import current_target, warn_of_old_list, with_image_of
from envforge.commands.inputs import CommandInputs, read_command_inputs
from envforge.commands.locking import complete_lock, lock_inputs
from envforge.core.dates import ProjectDate
from envforge.core.errors import InputError, Origin
from envforge.core.files import write_atomically
from envforge.core.findings import Finding
from envforge.core.lock import Lock, Locked, LockedPackage
from envforge.core.options import STDOUT, Format, InputOptions, Request, SaveOptions
from envforge.core.reporting import Reporter
from envforge.core.target import Target
from envforge.core.text import read_text
from envforge.formats.lock_file import default_path, is_lock, lock_format_of, read_lock, render_lock
from envforge.targets.facts import target_facts
from envforge.targets.load import load_target


@dataclass(frozen=True)
class LockResult:
    ok: bool  # False only when `locked` finds the file out of date
    lock: Lock
    findings: tuple[Finding, ...]
    text: str
    path: Path | None
    changes: tuple[str, ...]  # against the earlier lock

    @property
    def packages(self) -> tuple[LockedPackage, ...]:
        return self.lock.packages

    @property
    def remove(self) -> tuple[str, ...]:
        return self.lock.remove

    @property
    def download_bytes(self) -> int:
        return self.lock.download_bytes

    @property
    def as_of(self) -> ProjectDate | None:
        return self.lock.as_of

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "target": self.lock.target.name,
            "path": self.path and str(self.path),
            "packages": [
                {
                    "name": each.name,
                    "version": each.version,
                    "preinstalled": each.preinstalled,
                    "replaces": each.replaces,
                }
                for each in self.packages
            ],
            "remove": list(self.remove),
            "download_bytes": self.download_bytes,
            "as_of": self.as_of and self.as_of.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
            **({} if self.path else {"text": self.text}),
        }


def lock_to_file(request: Request, save: SaveOptions, reporter: Reporter) -> LockResult:
    given = read_command_inputs(request, reporter)
    named = None if save.output in (None, STDOUT) else Path(str(save.output))
    recorded = given.lock or (_earlier(named, request) if named and request.target.target is None else None)
    if save.locked:
        target = load_target(request.target, recorded=recorded.target if recorded else None)
    else:
        target = current_target(request.target, request.index, reporter, recorded=recorded.target if recorded else None)
    kind = save.format or lock_format_of(named or given.lock_path)
    path = None if save.output == STDOUT else named or _usual_path(given, target, kind)
    if path and not save.locked:
        _require_replaceable(path, force=save.force)
    earlier = _earlier(path or default_path(target.name, kind), request)
    target = with_image_of(given.lock or earlier, target, request.target, always=save.locked)
    if target.preinstalled and target.preinstalled_note and not target.platform.is_this_machine:
        reporter.note(f"Preinstalled packages: {target.preinstalled_note}")
    if not save.locked:
        warn_of_old_list(target, request.target, reporter)

    folder = path.parent if path else Path()
    options = request.lock
    if given.lock:
        options = dataclasses.replace(
            options,
            standalone=options.standalone or (given.lock.target.overlay and not given.lock.overlay),
            exclude_newer=options.exclude_newer or given.lock.exclude_newer,
        )
    index = dataclasses.replace(request.index, needs_urls=kind == "pylock")
    request = dataclasses.replace(request, index=index, lock=options)
    lock, findings = lock_inputs(given.inputs, target, request, reporter, previous=given.lock or earlier, folder=folder)
    text = render_lock(lock, kind, folder)
    changes = _changes(earlier, lock) if earlier else ()
    if save.locked:
        stale = _staleness(path or default_path(target.name, kind), earlier, lock, kind, changes)
        return LockResult(not stale, lock, (*stale, *findings), text, path, changes)
    if path:
        write_atomically(path, text)
    return LockResult(True, lock, findings, text, path, changes)


def _usual_path(given: CommandInputs, target: Target, kind: Format) -> Path:
    """A lock that is given as the input is updated in place."""
    if (
        given.lock
        and given.lock_path
        and (given.lock.target.name, lock_format_of(given.lock_path)) == (target.name, kind)
    ):
        return given.lock_path
    return default_path(target.name, kind)


def _earlier(path: Path, request: Request) -> Lock | None:
    try:
        return read_lock(path) if is_lock(path) else None
    except InputError as error:
        if request.lock.upgrade and error.id != "lock-format":
            return None  # its pins are not wanted
        raise


def _require_replaceable(path: Path, *, force: bool) -> None:
    if path.exists() and not path.is_file():
        raise InputError("would-overwrite", f"{path} is not a plain file", hint="give -o a file's name, or `-`")
    if path.exists() and path.stat().st_size and not force and not is_lock(path):
        raise InputError(
            "would-overwrite",
            f"{path} exists, and envforge did not write it",
            hint="choose another file with -o, or replace it with --force",
        )


def _changes(earlier: Lock, lock: Lock) -> tuple[str, ...]:
    before, after = earlier.versions, lock.versions
    return tuple(
        f"{name} {before.get(name, '(new)')} -> {after.get(name, '(dropped)')}"
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    )


def _staleness(path: Path, earlier: Lock | None, lock: Lock, kind: Format, changes: tuple[str, ...]) -> list[Finding]:
    if earlier is None:
        problem = "is not an envforge lock" if path.exists() else "does not exist"
    elif _holds(path, earlier, lock, kind):
        return []
    else:
        shown = ", ".join([*changes[:5], *(["..."] if changes[5:] else [])])
        problem = f"is out of date: {shown or 'its pins hold, but its inputs, target or files differ'}"
    names = tuple(change.split()[0] for change in changes)
    fix = "run the same command without --locked"
    return [Finding("lock-out-of-date", "error", names, f"{path} {problem}", fix, origin=Origin(str(path)))]


def _holds(path: Path, earlier: Lock, lock: Lock, kind: Format) -> bool:
    """A newer matrix that changes no pin does not outdate a lock, and nor does an older envforge's layout of pylock."""
    same = dataclasses.replace(lock, matrix_date=earlier.matrix_date, image_versions=earlier.image_versions)
    text = render_lock(same, kind, path.parent)
    return read_text(path) == text or (kind == "pylock" and render_lock(earlier, kind, path.parent) == text)


def obtain_lock(
    request: Request,
    reporter: Reporter,
    *,
    standalone: bool,
    adapt: Callable[[Target], Target] | None = None,
    outdated: Callable[[Lock], str | None] = lambda _: None,
) -> Locked:
    """Nothing is written. A lock is taken as it is, unless the options or further inputs ask for something else.

    `adapt` corrects the target of a lock that has to be made. `outdated` says why a lock must be made again, if so.
    """
    if not request.inputs.named and (found := lock_here(request)):
        reporter.note(f"Using {found}")
        request = dataclasses.replace(request, inputs=dataclasses.replace(request.inputs, arguments=(str(found),)))
    request = dataclasses.replace(request, lock=dataclasses.replace(request.lock, standalone=standalone))
    named = request.inputs.named
    alone = request.inputs in (InputOptions(arguments=named[:1]), InputOptions(requirement_files=named[:1]))
    if named and alone and is_lock(Path(named[0])):
        lock = read_lock(Path(named[0]))
        target = load_target(request.target, recorded=lock.target)
        is_same = target_facts(target) == target_facts(lock.target)
        if reason := outdated(lock):
            reporter.note(
                f"{reason}, so this locks again from the inputs that {named[0]} records. The file stays as it is"
            )
        elif is_same and not request.lock.asks_for_other_pins:
            lock = dataclasses.replace(lock, target=target)
            return complete_lock(lock, request, reporter) if standalone else Locked(lock, ())
        elif not is_same:
            reporter.note(f"{named[0]} is for another target, so this locks again, keeping the pins that fit")
    given = read_command_inputs(request, reporter)
    if given.lock or adapt:  # the lock's own image counts, or this machine
        target = load_target(request.target, recorded=given.lock.target if given.lock else None)
    else:
        target = current_target(request.target, request.index, reporter)
        warn_of_old_list(target, request.target, reporter)
    target = adapt(target) if adapt else target
    usual = default_path(target.name)
    previous = given.lock or (read_lock(usual) if is_lock(usual) else None)
    lock, findings = lock_inputs(given.inputs, target, request, reporter, previous=previous)
    absent = set(lock.remove if standalone else ())  # a new venv or image has nothing to remove
    return Locked(lock, tuple(finding for finding in findings if absent.isdisjoint(finding.packages)))


def lock_here(request: Request) -> Path | None:
    name = load_target(request.target).name if request.target.target else "*"
    for kind in get_args(Format):
        locks = sorted(path for path in Path().glob(str(default_path(name, kind))) if is_lock(path))
        if len(locks) > 1:
            names = ", ".join(map(str, locks))
            raise InputError("usage", f"this folder has several locks: {names}", hint="name one, or give -t")
        if locks:
            return locks[0]
    return None
