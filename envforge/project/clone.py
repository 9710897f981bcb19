"""Get a project from its git URL."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from envforge.core.errors import InputError, NetworkError
from envforge.core.reporting import Reporter
from envforge.core.text import without_credentials
from envforge.index.credentials import Credentials
from envforge.index.git import Repository

_URL = re.compile(r"(git\+)?(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")


def is_git_url(location: str) -> bool:
    """A bare repository on this machine counts too."""
    return bool(_URL.match(location)) or all(os.path.exists(Path(location, name)) for name in ("HEAD", "objects"))


def clone(location: str, parent: Path, reporter: Reporter, *, offline: bool) -> Path:
    """Clone into a folder of the repository's name, as git would. An earlier clone there is used as it is."""
    url = location.removeprefix("git+") if _URL.match(location) else Path(location).resolve().as_uri()
    credentials = Credentials()
    url = without_credentials(credentials.take(url))
    name = re.split(r"[/:]", url.rstrip("/").removesuffix("/.git"))[-1].removesuffix(".git")
    if name in ("", ".", ".."):
        raise InputError("usage", f"{url} names no repository", hint="give the address that `git clone` takes")
    repository = Repository(url, credentials)
    folder = parent / name
    if folder.exists():
        if not repository.is_origin_of(folder):
            hint = f"move it away, or set it up as it is with `envforge setup {name}`"
            raise InputError("would-overwrite", f"{folder} exists, and is no clone of {url}", hint=hint)
        reporter.note(f"Using the clone in {folder}")
        return folder
    if offline and not url.startswith("file:"):
        raise NetworkError("offline", f"cannot clone {url} with --offline", hint="leave it out", url=url)
    reporter.note(f"Cloning {url}")
    reporter.status(f"Cloning {url}")
    with tempfile.TemporaryDirectory(prefix=f".{name}.envforge-clone-", dir=parent) as draft:
        repository.clone(Path(draft, name))
        Path(draft, name).rename(folder)
    return folder
