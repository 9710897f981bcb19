"""`lock --locked`: is the file what locking again would write, in all that matters?"""

from __future__ import annotations

import dataclasses
from pathlib import Path

from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.lock import Lock, LockedPackage
from envforge.core.options import Format
from envforge.core.text import read_text
from envforge.formats.lock_file import render_lock


def staleness(path: Path, earlier: Lock | None, lock: Lock, kind: Format, changes: tuple[str, ...]) -> list[Finding]:
    if earlier is None:
        problem = "is not an envforge lock" if path.exists() else "does not exist"
    elif _says_the_same(earlier, lock, kind, path):
        return []
    else:
        shown = ", ".join([*changes[:5], *(["..."] if changes[5:] else [])])
        problem = f"is out of date: {shown or 'its pins hold, but its inputs, target or files differ'}"
    names = tuple(change.split()[0] for change in changes)
    fix = "run the same command without --locked"
    return [Finding("lock-out-of-date", "error", names, f"{path} {problem}", fix, origin=Origin(str(path)))]


def _says_the_same(earlier: Lock, lock: Lock, kind: Format, path: Path) -> bool:
    """Comments, line ends, a newer matrix that changes no pin and a further wheel of a release outdate nothing."""
    before = {package.name: package for package in earlier.packages}
    packages = tuple(
        dataclasses.replace(new, files=old.files, from_source=old.from_source)
        if (old := before.get(new.name)) and _has_only_gained_files(old, new)
        else new
        for new in lock.packages
    )
    lock = dataclasses.replace(
        lock, packages=packages, matrix_date=earlier.matrix_date, image_versions=earlier.image_versions
    )
    if not (earlier.record or earlier.prereleases or earlier.only_binary or earlier.no_binary):
        lock = _as_the_first_release_recorded(lock, earlier)
    if _essence(earlier, kind, path) != _essence(lock, kind, path):
        return False
    return kind != "cell" or _has_todays_program(path, lock)


def _as_the_first_release_recorded(lock: Lock, earlier: Lock) -> Lock:
    """It recorded no files and no options, and nothing that a project's [tool.uv] or Poetry sources say."""
    if lock.record and any(Path(file).name == "pyproject.toml" for file in lock.record.files):
        kept = (
            "constraints",
            "exclude_newer",
            "overrides",
            "index_url",
            "extra_index_urls",
            "find_links",
            "index_order",
        )
        lock = dataclasses.replace(lock, **{name: getattr(earlier, name) for name in kept})
    return dataclasses.replace(lock, record=None, prereleases=False, only_binary=(), no_binary=())


def _has_only_gained_files(old: LockedPackage, new: LockedPackage) -> bool:
    # `relock` has refused a source archive that is gone from the index.
    return set(old.hashes) < set(new.hashes) or (old.from_source and not new.from_source)


def _essence(lock: Lock, kind: Format, path: Path) -> str:
    bare = dataclasses.replace(
        lock,
        packages=tuple(dataclasses.replace(package, via=()) for package in lock.packages),
        inputs=tuple(sorted(lock.inputs)),
        constraints=tuple(sorted(lock.constraints)),
    )
    return render_lock(bare, "pylock" if kind == "pylock" else "requirements", path.parent)


def _has_todays_program(path: Path, lock: Lock) -> bool:
    from envforge.formats.lock_edits import generated_parts

    old, new = (generated_parts(text, path) for text in (read_text(path), render_lock(lock, "cell", path.parent)))
    return all(old.get(name) == new[name] for name in new if name != "ENVFORGE_LOCK")
