"""Why a release cannot be used."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class RejectionKind(enum.Enum):
    ABSENT = enum.auto()  # the index lacks it
    NO_MATCH = enum.auto()  # the index has the package, but no release within the bound
    AFTER_CUTOFF = enum.auto()  # --exclude-newer
    YANKED = enum.auto()
    WRONG_PYTHON = enum.auto()  # its Requires-Python
    NO_WHEEL = enum.auto()  # none for the target's Python and system
    ONLY_BINARY = enum.auto()
    NO_BINARY = enum.auto()
    WRONG_HASH = enum.auto()
    NEEDS_BUILD = enum.auto()  # only its build code could give its metadata, and that may not run
    UNUSABLE = enum.auto()  # broken metadata, a dead URL, or source too old to trust
    BELOW_FLOOR = enum.auto()  # older than the matrix
    RULE = enum.auto()  # the matrix bars it on this target
    WRONG_GPU = enum.auto()  # this build of torch has no kernels for one of the GPUs
    WRONG_HARDWARE = enum.auto()  # this build of torch needs a newer driver, or has no CUDA
    WRONG_BUILD = enum.auto()  # it is not the build of torch that was asked for
    OTHER_SOURCE = enum.auto()  # it comes from the image or from another index, and not from this one


@dataclass(frozen=True)
class Rejection:
    kind: RejectionKind
    reason: str  # to follow the release's name: "was yanked"
    rule: str | None = None  # the id of the rule that says so, if one does
    requires_python: str | None = None  # for WRONG_PYTHON

    @property
    def depends_on_python(self) -> bool:
        return self.kind in (RejectionKind.WRONG_PYTHON, RejectionKind.NO_WHEEL)

    @property
    def depends_on_torch_build(self) -> bool:
        return self.kind in (RejectionKind.WRONG_GPU, RejectionKind.WRONG_HARDWARE, RejectionKind.WRONG_BUILD)


ABSENT = Rejection(RejectionKind.ABSENT, "is not on the index")
