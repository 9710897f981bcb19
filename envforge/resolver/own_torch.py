"""An image's own build of torch, which no index has: NGC's `2.15.0a0+875d815502.nv26.10` is one."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from packaging.version import Version

from envforge.core.findings import Finding
from envforge.core.lock import Lock
from envforge.core.versions import is_version
from envforge.matrix.model import Matrix
from envforge.resolver.model import Dependency
from envforge.resolver.policy import Policy

OWN_TORCH = "images-own-torch"


def met_by_own_build(dependency: Dependency, policy: Policy) -> Dependency:
    """Whoever writes `torch>=2.15` means the image's `2.15.0a0+...` too, though that sorts below 2.15.

    This is only for the user's bounds. An installer would hold a package's own bounds against the lock.
    """
    target, listed = policy.target, policy.target.preinstalled.get(dependency.name, "")
    if not (policy.obey_matrix and target.overlay and policy.matrix.is_torch_family(dependency.name)):
        return dependency
    own = Version(listed) if is_version(listed) else None
    if not (own and own.is_prerelease and own.local and dependency.accepts(Version(own.base_version))):
        return dependency
    return dataclasses.replace(dependency, accepts=lambda version: version == own or dependency.accepts(version))


def own_torch_findings(lock: Lock, matrix: Matrix) -> Iterator[Finding]:
    if "torch" not in lock.left_out:
        return
    message = (
        f"the image's own torch {lock.target.preinstalled['torch']} is kept. No index has it, so the lock does not "
        "pin it, and the matrix knows neither its CUDA nor its kernels"
    )
    yield Finding(OWN_TORCH, "info", ("torch",), message)
    if beside := tuple(name for name in lock.versions if matrix.is_torch_family(name)):
        message = (
            f"built for PyTorch's own releases, so they may not load beside the image's torch: {', '.join(beside)}"
        )
        yield Finding(OWN_TORCH, "warning", beside, message, "prove it there with `envforge build --system`")


def own_torch_lost(overlay: Lock, completed: Lock) -> Iterator[Finding]:
    if "torch" in overlay.left_out:
        message = f"only the image has its own torch, so an empty machine gets torch {completed.versions['torch']}"
        yield Finding(
            OWN_TORCH, "warning", ("torch",), message, "to keep it, use `envforge build --system` in the image"
        )
