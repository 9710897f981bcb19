"""Pin a git reference to a commit, and check that commit out."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from envforge.core.errors import InputError, NetworkError
from envforge.core.processes import run_process
from envforge.core.text import without_credentials
from envforge.core.url_variables import with_references
from envforge.index.credentials import Credentials

_TIMEOUT_SECONDS = 900
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$ENVFORGE_GIT_USER" "$ENVFORGE_GIT_PASSWORD"; }; f'


class Repository:
    """`url` has no `git+` and no password. The login reaches git by variable, for that origin only."""

    def __init__(self, url: str, credentials: Credentials) -> None:
        self._url, self._address, self._secrets = url, credentials.expand(url), credentials.secrets_in(url)
        login = credentials.login_for(url) if url.startswith("http") else None
        # A git hook that runs envforge sets these, and they would aim every command at the user's own repository.
        inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
        self._environment = {name: value for name, value in os.environ.items() if name not in inherited}
        self._environment |= {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
        self._environment |= {
            "GIT_ASKPASS": "",
            "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
            "GIT_NO_LAZY_FETCH": "1",
        }
        self._options = ["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"]
        if login:
            parts = urlsplit(url)
            helper = f"credential.{parts.scheme}://{parts.netloc}.helper"
            # The empty helper comes first, so that the user's own helpers do not store this password.
            self._options += ["-c", f"{helper}=", "-c", f"{helper}={_HELPER}"]
            self._environment |= {"ENVFORGE_GIT_USER": login[0], "ENVFORGE_GIT_PASSWORD": login[1]}

    def advertised_commit(self, ref: str) -> str | None:
        """The commit of a tag, a branch or a full reference; None if the server lists no such name."""
        listed = self._git("ls-remote", "--", self._address, ref, f"{ref}^{{}}")
        commits = {name: commit for commit, _, name in (line.partition("\t") for line in listed.splitlines())}
        names = (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}")
        return next((commits[name + peel] for name in names for peel in ("^{}", "") if name + peel in commits), None)

    def check_out(self, revision: str, folder: Path) -> str:
        """Check out a commit, perhaps abbreviated, and return its full id. Tags come too: they may set the version."""
        if not re.fullmatch(r"[0-9a-fA-F]{4,64}", revision):
            raise self._no_such(revision)
        # Never a partial clone (--filter): from a shallow source, git 2.39 then starts fetches without end.
        self._git("clone", "--quiet", "--no-checkout", "--", self._address, str(folder))
        inside = ("-C", str(folder))
        verify = (*inside, "rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}")
        if not (commit := self._git(*verify, check=False)):
            # The commit may be on no branch, as a pull request's is.
            self._git(*inside, "fetch", "--quiet", "--update-shallow", "origin", revision, check=False)
            commit = self._git(*verify, check=False)
        if not commit:
            raise self._no_such(revision)
        self._git(*inside, "checkout", "--quiet", "--detach", commit)
        if (folder / ".gitmodules").exists():
            self._git(*inside, "submodule", "update", "--quiet", "--init", "--recursive")
        return commit

    def clone(self, folder: Path) -> None:
        """Clone the default branch. A token in the address stays out of the clone's settings."""
        self._git("clone", "--quiet", "--", self._address, str(folder))
        self._git("-C", str(folder), "remote", "set-url", "origin", "--", self._url)

    def is_origin_of(self, folder: Path) -> bool:
        origin = self._git("config", "--file", str(folder / ".git/config"), "remote.origin.url", check=False)
        addresses = (without_credentials(origin), self._url)
        return len({url.removeprefix("file://").rstrip("/").removesuffix(".git") for url in addresses}) == 1

    def _no_such(self, revision: str) -> InputError:
        return InputError(
            "unknown-git-ref",
            f"{self._url} has no branch, tag or commit {revision!r}",
            hint=f"`git ls-remote {self._url}` lists its branches and tags",
        )

    def _git(self, *arguments: str, check: bool = True) -> str:
        try:
            done = run_process(["git", *self._options, *arguments], timeout=_TIMEOUT_SECONDS, env=self._environment)
        except FileNotFoundError:
            raise InputError("git-missing", f"git is needed to read {self._url}", hint="install git") from None
        except subprocess.TimeoutExpired:
            raise NetworkError(
                "git", f"git timed out on {self._url}", hint="check the network", url=self._url
            ) from None
        if done.returncode and check:
            said = " ".join(done.stderr.decode(errors="replace").split())
            reason = with_references(without_credentials(said), self._secrets)[:400]
            message = f"git cannot read {self._url}: {reason}"
            hint = f"check that `git ls-remote {self._url}` works without asking for a password"
            if self._url.startswith("file:"):
                raise InputError("git", message, hint=hint)
            raise NetworkError("git", message, hint=hint, url=self._url)
        return "" if done.returncode else os.fsdecode(done.stdout).strip()
