"""What inspection is given, and what it passes from the walk to the confirmation."""

from __future__ import annotations

from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.api.needs import Need
from envforge.core.distributions import DistFile


class Installed(NamedTuple):
    version: Version
    file: DistFile | None = None  # None: the index has the file, if anything does
    is_release: bool = True  # False for a checkout or a folder, which the index's files say nothing about


class Suspect(NamedTuple):
    """A need that the environment seems not to meet. It is a fault only if another release does meet it."""

    package: str  # whose source has the need; "" for the user's code
    step: str  # the module or call of that package that meets it; for an inherited override, its name in the code
    need: Need
    provider: str  # the package that should meet it; "" if that is not known
    root: str  # the requested package whose import leads here; "" for the user's code
    is_certain: bool = True  # False if only some runs get there
