"""Say what an earlier lock recorded, and the new one lacks only because the command did not say it again."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from envforge.commands.changes import name_in
from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.lock import InputRecord, Lock
from envforge.core.options import Request
from envforge.formats.locations import portable
from envforge.targets.facts import target_facts
from envforge.targets.load import load_target

_FACTS_WITH_OPTIONS = ("image", "driver", "python", "torch-build")


def dropped_settings(earlier: Lock, lock: Lock, path: Path, request: Request) -> Iterator[Finding]:
    if earlier.target.name != lock.target.name:
        return
    words = [
        *_inputs(earlier, lock, path.parent),
        *_target_options(earlier, lock, request),
        *_lock_options(earlier, lock, request),
    ]
    if words:
        message = f"this drops what the earlier lock was made with: {shlex.join(words)}"
        fix = f"to keep that, run {shlex.join(['envforge', 'lock', str(path), *words])}"
        yield Finding("settings-dropped", "warning", (), message, fix, origin=Origin(str(path)))


def _inputs(earlier: Lock, lock: Lock, folder: Path) -> Iterator[str]:
    """A line that left an input file was meant to go."""
    before, after = earlier.record or InputRecord(arguments=earlier.inputs), lock.record or InputRecord()
    yield from (os.path.normpath(folder / file) for file in before.files if file not in after.files)
    names = set(map(name_in, lock.inputs))
    yield from (text.removeprefix("-e ") for text in before.arguments if name_in(text) not in names)
    for file in before.constraint_files:
        yield from () if file in after.constraint_files else ("-c", os.path.normpath(folder / file))
    for option, old, new in (("--extra", before.extras, after.extras), ("--group", before.groups, after.groups)):
        yield from (word for name in old if name not in new for word in (option, name))


def _target_options(earlier: Lock, lock: Lock, request: Request) -> Iterator[str]:
    """An option that is given again changes its fact on purpose, and so does a target file or a new image."""
    options, before, after = request.target, target_facts(earlier.target), target_facts(lock.target)
    has_new_image = before.get("image") != after.get("image") and bool(options.image or lock.target.overlay)
    if has_new_image or before == after or target_facts(load_target(options, recorded=earlier.target)) == after:
        return
    if before.get("gpus") != after.get("gpus") and not options.gpus:
        yield from (word for gpu in earlier.target.gpus for word in ("--gpu", gpu.name))
    for key in _FACTS_WITH_OPTIONS:
        follows_the_gpu = key == "driver" and bool(options.gpus)
        is_given = getattr(options, key.replace("-", "_")) or follows_the_gpu
        if key in before and before[key] != after.get(key) and not is_given:
            yield from (f"--{key}", before[key])


def _lock_options(earlier: Lock, lock: Lock, request: Request) -> Iterator[str]:
    if earlier.exclude_newer and not lock.exclude_newer:
        yield from ("--exclude-newer", earlier.exclude_newer)
    if earlier.as_of and not (lock.as_of or request.lock.as_of or request.lock.upgrade):
        yield from ("--as-of", str(earlier.as_of.date))
    if lock.overlay and not earlier.overlay:
        yield "--standalone"
    if earlier.index_url and not lock.index_url:
        yield from ("--index-url", portable(earlier.index_url, Path()))
