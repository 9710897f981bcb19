"""How a lock's adapters travel: as one wheel, pinned by hash, in a folder beside the lock.

In a file and for an installer that wheel is one more package. In a `Lock` it is not, so no solver or index meets it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import re
from pathlib import Path

from envforge.core.distributions import DistFile
from envforge.core.errors import InputError, Refusal
from envforge.core.files import sha256_of, write_atomically
from envforge.core.findings import Finding
from envforge.core.lock import ADAPTERS, AdapterWheel, Lock, LockedPackage
from envforge.core.requirements import Inputs
from envforge.core.text import read_text
from envforge.formats.locations import file_url, local_path

_WHEEL_NAME = re.compile(r"envforge_adapters-(1\+h[0-9a-f]+)-py3-none-any\.whl")
_LARGEST_LOCK = 5_000_000


def wheel_of(lock: Lock) -> AdapterWheel:
    """The wheel that a lock's file pins, or today's for a new lock. A lost one is made again, if the hash agrees."""
    pinned = lock.pinned_wheel
    if pinned and pinned.content:
        return pinned
    from envforge.formats.adapter_wheel import build_wheel

    todays = build_wheel(lock.adapter_ids)
    if pinned and not (todays and todays.sha256 == pinned.sha256):
        return pinned
    if todays is None:
        raise Refusal("adapters-lost", "the lock has an adapter that this envforge lacks", hint="upgrade envforge-ml")
    return todays


def content_of(wheel: AdapterWheel) -> bytes:
    if not wheel.content:
        message = f"the lock's {ADAPTERS}/{wheel.filename} is missing or changed, and another envforge made it"
        raise Refusal("adapters-lost", message, hint="restore that file, or run `envforge lock LOCK` for a new one")
    return wheel.content


def with_wheel(lock: Lock, folder: Path | None = None) -> Lock:
    """The lock with its wheel among the packages. With `folder`, an installer that reads the lock finds it there."""
    if not lock.adapters or ADAPTERS in lock.versions:  # a wheelhouse and an image have their own place for it
        return lock
    wheel = lock.pinned_wheel or wheel_of(lock)
    url = file_url(folder / wheel.filename) if folder else ""
    file = DistFile(wheel.filename, url, wheel.sha256, is_private=bool(folder))
    packages = (*lock.packages, LockedPackage(ADAPTERS, wheel.version, (file,), via=("--forward",)))
    return dataclasses.replace(
        lock,
        packages=tuple(sorted(packages, key=lambda package: package.name)),
        find_links=(*lock.find_links, *([file_url(folder)] if folder else [])),
    )


def without_wheel(lock: Lock, folder: Path) -> Lock:
    """The inverse of `with_wheel`, for a lock that was read from a file in `folder`."""
    pin = next((package for package in lock.packages if package.name == ADAPTERS and package.hashes), None)
    if pin is None or not lock.adapters:
        return lock
    lock = dataclasses.replace(
        lock,
        packages=tuple(package for package in lock.packages if package is not pin),
        find_links=tuple(url for url in lock.find_links if url != file_url(folder / ADAPTERS)),
        adapter_wheel=AdapterWheel(lock.adapter_ids, pin.version, pin.hashes[0]),
    )
    return with_wheel_from(lock, folder / ADAPTERS, folder)  # a wheelhouse has no inner folder


def without_adapters(inputs: Inputs) -> Inputs:
    """The inputs less the wheel of another lock, which a freeze or a `-r` brings. No index may be asked for it."""
    line = next((line for line in inputs.requirements if line.name == ADAPTERS), None)
    if line is None:
        return inputs
    message, fix = f"{ADAPTERS} belongs to one lock, so it is left out", "name your scripts, and lock with --forward"
    return dataclasses.replace(
        inputs,
        requirements=[line for line in inputs.requirements if line.name != ADAPTERS],
        find_links=[url for url in inputs.find_links if not (local_path(url) and url.endswith(f"/{ADAPTERS}"))],
        findings=[*inputs.findings, Finding("stale-line", "warning", (ADAPTERS,), message, fix, origin=line.origin)],
    )


def with_wheel_from(lock: Lock, *folders: Path) -> Lock:
    """The lock with the content of its wheel, if one of `folders` has the very file that it pins."""
    if wheel := lock.adapter_wheel:
        for path in (folder / wheel.filename for folder in folders):
            if sha256_of(path) == wheel.sha256:
                return with_content(lock, path.read_bytes())
    return lock


def with_content(lock: Lock, content: bytes) -> Lock:
    """The lock with `content` as that of its wheel, if the hash agrees."""
    wheel = lock.adapter_wheel
    if wheel is None or hashlib.sha256(content).hexdigest() != wheel.sha256:
        return lock
    return dataclasses.replace(lock, adapter_wheel=wheel._replace(content=content))


def write_wheel(wheel: AdapterWheel, folder: Path) -> Path:
    path = folder / wheel.filename
    if folder.exists() and not folder.is_dir():
        raise InputError("would-overwrite", f"{folder} is a file, and the lock needs that folder", hint="rename it")
    if sha256_of(path) != wheel.sha256:
        if path.is_symlink():  # what it points at is not ours
            path.unlink()
        write_atomically(path, content_of(wheel))
    return path


def remove_unused_wheels(folder: Path, keep: str | None = None) -> None:
    """Remove the wheels that no file in `folder` names. `keep` is a version that is known to be in use."""
    with contextlib.suppress(OSError):  # there may be no such folder, and tidying is never worth a failure
        matches = filter(None, (_WHEEL_NAME.fullmatch(path.name) for path in (folder / ADAPTERS).iterdir()))
        unused = {match[1]: match[0] for match in matches if match[1] != keep}
        for path in folder.iterdir():
            if unused and path.is_file() and path.stat().st_size < _LARGEST_LOCK:
                with contextlib.suppress(InputError):
                    text = read_text(path)
                    unused = {version: name for version, name in unused.items() if version not in text}
        for name in unused.values():
            (folder / ADAPTERS / name).unlink()
        if unused:
            (folder / ADAPTERS).rmdir()  # only if it is empty
