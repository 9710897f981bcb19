"""How a new lock differs from the file that is there: whether that is out of date, and what replacing it keeps."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from envforge.commands.changes import Change, forward_changes, name_in
from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.lock import ADAPTERS, InputRecord, Lock, LockedPackage
from envforge.core.options import Format, Request
from envforge.core.reporting import Reporter
from envforge.core.target import Target, TargetOptions
from envforge.formats.locations import portable
from envforge.formats.lock_file import lock_text, relock_words, render_lock, upgraded
from envforge.targets.builtin import TARGET_NAMES, images_of, live_target
from envforge.targets.colab import with_choices_of
from envforge.targets.facts import target_facts
from envforge.targets.hardware import spell_gpu
from envforge.targets.load import apply_options, load_target

_FACTS_WITH_OPTIONS = ("image", "driver", "python", "torch-build")


def staleness(path: Path, earlier: Lock | None, lock: Lock, kind: Format, changes: Sequence[Change]) -> list[Finding]:
    """For `lock --locked`: an error unless the file is what locking again would write, in all that matters."""
    if earlier is None:
        problem = "is not an envforge lock" if path.exists() else "does not exist"
    elif _says_the_same(earlier, lock, kind, path):
        wheel = earlier.adapter_wheel
        if not earlier.adapters or (wheel and wheel.content):
            return []
        problem = f"needs the wheel of {ADAPTERS}, which is missing or changed"
    else:
        listed = [*map(str, changes), *forward_changes(earlier, lock)]
        shown = ", ".join([*listed[:5], *(["..."] if listed[5:] else [])])
        problem = f"is out of date: {shown or 'its pins hold, but its inputs, target or files differ'}"
    names = tuple(change.name for change in changes)
    fix = "run the same command without --locked"
    return [Finding("lock-out-of-date", "error", names, f"{path} {problem}", fix, origin=Origin(str(path)))]


def _says_the_same(earlier: Lock, lock: Lock, kind: Format, path: Path) -> bool:
    """Compare, leaving aside comments, line ends, a newer matrix that changes no pin, and a release's new wheels."""
    before = {package.name: package for package in earlier.packages}
    packages = tuple(
        dataclasses.replace(new, files=old.files, from_source=old.from_source)
        if (old := before.get(new.name)) and _has_only_gained_files(old, new)
        else new
        for new in lock.packages
    )
    lock = dataclasses.replace(
        lock,
        target=dataclasses.replace(lock.target, chosen=earlier.target.chosen),
        packages=packages,
        matrix_date=earlier.matrix_date,
        image_versions=earlier.image_versions,
        adapter_wheel=earlier.adapter_wheel,  # another envforge may have made it, of the same adapters
    )
    if _essence(upgraded(earlier, lock), kind, path) != _essence(lock, kind, path):
        return False
    return kind != "cell" or _has_todays_program(path, lock)


def _has_only_gained_files(old: LockedPackage, new: LockedPackage) -> bool:
    # Locking has already refused a source archive that is gone from the index.
    return set(old.hashes) < set(new.hashes) or (old.from_source and not new.from_source)


def _essence(lock: Lock, kind: Format, path: Path) -> str:
    bare = dataclasses.replace(
        lock,
        packages=tuple(dataclasses.replace(package, via=()) for package in lock.packages),
        adapters=tuple(adapter._replace(why="") for adapter in lock.adapters),
        inputs=tuple(sorted(lock.inputs)),
        constraints=tuple(sorted(lock.constraints)),
    )
    return render_lock(bare, "pylock" if kind == "pylock" else "requirements", path.parent)


def _has_todays_program(path: Path, lock: Lock) -> bool:
    from envforge.formats.lock_edits import generated_parts

    old, new = (generated_parts(text, path) for text in (lock_text(path), render_lock(lock, "cell", path.parent)))
    return all(old.get(name) == new[name] for name in new if name != "ENVFORGE_LOCK")


def with_earlier_choices(request: Request, target: Target, earlier: Lock | None, reporter: Reporter) -> Request:
    """The request with the earlier lock's GPUs, driver, torch build and cut-off date, where it names none."""
    if earlier is None or earlier.target.name != target.name:
        return request
    given, before = request.target, earlier.target
    gpus, driver = _hardware_to_keep(before, target, given)
    is_file = given.target not in (None, *TARGET_NAMES)
    keeps_build = "torch-build" in before.chosen or not (is_file or before.torch_build == target.torch_build)
    build = before.torch_build if keeps_build and not given.torch_build else None
    cutoff = None if request.lock.exclude_newer else earlier.exclude_newer
    kept: list[tuple[str, str | None]] = [("gpu", gpu.name) for gpu in before.gpus if gpus]
    kept += [("driver", driver), ("torch-build", build), ("exclude-newer", cutoff)]
    if shown := ", ".join(f"--{option} {value}" for option, value in kept if value):
        reporter.note(f"Keeping the earlier lock's {shown}. To drop that, lock with --force")
    options = dataclasses.replace(
        given, gpus=given.gpus or gpus, driver=given.driver or driver, torch_build=given.torch_build or build
    )
    limits = dataclasses.replace(request.lock, exclude_newer=request.lock.exclude_newer or cutoff)
    return dataclasses.replace(request, target=options, lock=limits)


def _hardware_to_keep(before: Target, now: Target, given: TargetOptions) -> tuple[tuple[str, ...], str | None]:
    """The earlier GPUs and driver, as options.

    A target file, and a machine that has GPUs, describe themselves, but for what an option overruled.
    """
    if before.system != now.system or not before.backend.uses_cuda:
        return (), None
    recorded = tuple(map(spell_gpu, before.gpus))
    chosen = (
        recorded if "gpu" in before.chosen and not given.gpus else (),
        before.driver if "driver" in before.chosen and not given.driver else None,
    )
    if given.target not in (None, *TARGET_NAMES):
        return chosen if now.backend.uses_cuda else ((), None)
    gpus = () if given.gpus or before.gpus == now.gpus else recorded
    if now.platform.is_this_machine:  # one without a GPU may be a cluster's login node
        has_own = (load_target(TargetOptions(), broken_ok=True) if given.gpus else now).gpus
        return chosen if has_own else (gpus, None if given.driver else before.driver)
    if given.driver or before.driver == now.driver or now.name not in TARGET_NAMES or live_target(now.name):
        return gpus, None
    # A driver that came with the earlier image, or was lowered for its GPUs, was no choice of the user's.
    usual = load_target(TargetOptions(now.name, image=before.image if before.image in images_of(now.name) else None))
    is_images = now.platform.is_colab and with_choices_of(usual, before).driver == usual.driver
    is_usual = is_images or before.driver == apply_options(usual, TargetOptions(gpus=recorded)).driver
    return gpus, None if is_usual else before.driver


def dropped_settings(earlier: Lock, lock: Lock, path: Path, request: Request) -> Iterator[Finding]:
    """Warn of what an earlier lock recorded, and the new one lacks only because the command did not say it again."""
    if earlier.target.name != lock.target.name:
        return
    words = [
        *_inputs(earlier, lock, path.parent),
        *_target_options(earlier, lock, request),
        *_lock_options(earlier, lock, request),
    ]
    if words:
        message = f"this drops what the earlier lock was made with: {shlex.join(words)}"
        fix = f"to keep that, run {shlex.join([*relock_words(path), *words])}"
        yield Finding("settings-dropped", "warning", (), message, fix, origin=Origin(str(path)))


def _inputs(earlier: Lock, lock: Lock, folder: Path) -> Iterator[str]:
    """The words that name the dropped inputs. A line that left an input file was meant to go."""
    before, after = earlier.record or InputRecord(arguments=earlier.inputs), lock.record or InputRecord()
    yield from (os.path.normpath(folder / file) for file in before.files if file not in after.files)
    names = set(map(name_in, lock.inputs))
    for text in before.arguments:
        if text.startswith("-e "):
            yield from () if text in (*after.arguments, *lock.inputs) else text.split(" ", 1)
        elif name_in(text) not in names:
            yield text
    for file in before.constraint_files:
        yield from () if file in after.constraint_files else ("-c", os.path.normpath(folder / file))
    for option, old, new in (("--extra", before.extras, after.extras), ("--group", before.groups, after.groups)):
        yield from (word for name in old if name not in new for word in (option, name))


def _target_options(earlier: Lock, lock: Lock, request: Request) -> Iterator[str]:
    """The words for the dropped facts. An option, a target file or a new image changes a fact on purpose."""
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
    if earlier.as_of and not (lock.as_of or request.lock.as_of or request.lock.upgrade):
        yield from ("--as-of", str(earlier.as_of.date))
    if lock.overlay and not earlier.overlay:
        yield "--standalone"
    if earlier.index_url and not lock.index_url:
        yield from ("--index-url", portable(earlier.index_url, Path()))
