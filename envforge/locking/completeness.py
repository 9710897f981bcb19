"""Does a file with hashes pin all that its packages need? pip refuses one that does not, and a merge may lose a pin."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from envforge.core.distributions import DistFile
from envforge.core.errors import InputError, NetworkError, Origin
from envforge.core.findings import Finding
from envforge.core.lock import MISSING_PIN, Lock, LockedPackage
from envforge.core.rejection import Rejection
from envforge.core.requirements import Inputs, Requirement, exact_version
from envforge.core.target import Target
from envforge.critics.critic import Prediction
from envforge.index.client import Index
from envforge.index.selection import with_login
from envforge.matrix.load import load_matrix
from envforge.solver.catalog import Catalog
from envforge.solver.constraints import Candidate, Constraint, Why, same_as
from envforge.solver.dependencies import DependencyReader
from envforge.solver.policy import policy_for
from envforge.solver.problem import with_overrides
from envforge.targets.markers import applicable

_SYMPTOM = "ERROR: In --require-hashes mode, all requirements must have their versions pinned with =="
_EVIDENCE = "declared: the packages' metadata"
_COMPILE_AGAIN = "make the file again with the tool that wrote it"


def lock_gaps(lock: Lock, asked: Inputs, index: Index, origin: Origin) -> Iterator[Finding]:
    """Each need of `asked`, or of a pinned package, that the pins do not meet. No package's code is run."""
    pins = {package.name: package for package in lock.packages}
    previous = {name: Version(package.version) for name, package in pins.items()}
    policy = policy_for(asked, lock.target, previous=previous, build_metadata=False, skip_unbuilt=False)
    catalog = Catalog(index, policy)
    reader = DependencyReader(catalog)
    for name in (name for name in pins if not pins[name].url):
        reader.prefetch(same_as(Candidate(name, previous[name])))

    def gap(name: str, problem: str) -> Finding:
        return Finding(MISSING_PIN, "error", (name,), problem, "lock again", _SYMPTOM, _EVIDENCE, origin)

    requirements = with_overrides(applicable(asked.requirements, lock.target), policy.overrides)
    queue: list[tuple[str, str | None]] = [(name, None) for name in pins]
    for requirement in requirements:
        if requirement.name in pins:
            queue += [(str(requirement.name), extra) for extra in sorted(requirement.extras)]
        elif requirement.name and requirement.name not in lock.left_out:
            yield gap(requirement.name, f"this lock was made for {requirement.text}, and has no pin for it")
    for name, extra in queue:
        parent = _candidate(pins[name], extra, lock, catalog)
        for constraint in reader.declared(parent):
            if constraint.reason is not Why.DECLARED or _comes_with_the_image(constraint, lock):
                continue
            needed, pin = f"{parent} requires {constraint.name}{constraint.text}", pins.get(constraint.name)
            if pin is None:
                yield gap(constraint.name, f"{needed}, which this lock does not pin")
            elif not (pin.preinstalled or pin.url or previous[pin.name] in constraint.versions):
                yield gap(pin.name, f"{needed}, and this lock pins {pin.version}")
            elif constraint.key not in queue:
                queue.append(constraint.key)


def _candidate(package: LockedPackage, extra: str | None, lock: Lock, catalog: Catalog) -> Candidate:
    """A pin as a candidate. It has no files, and so no dependencies, if only a build could tell them."""
    name, version = package.name, Version(package.version)
    if package.url and not package.hashes:  # a repository or a folder
        with contextlib.suppress(InputError, NetworkError):  # the other pins can still be checked
            source = catalog.index.direct(with_login(package.url, lock), build=False, python=lock.target.python_minor)
            return Candidate(name, version, extra, source=source)
    files: tuple[DistFile, ...] | Rejection = ()
    if package.url is None and (listed := catalog.index.release(name, version)):
        files = catalog.selector.select(name, listed, allow_yanked=True)
    elif package.url and (filename := unquote(urlsplit(package.url).path.rpartition("/")[2])).endswith(".whl"):
        files = (DistFile(filename, package.url, next(iter(package.hashes), None)),)
    files = () if isinstance(files, Rejection) else files
    return Candidate(name, version, extra, files=files, preinstalled=package.preinstalled)


def _comes_with_the_image(constraint: Constraint, lock: Lock) -> bool:
    return constraint.name in lock.left_out or (lock.overlay and load_matrix().torch.is_runtime(constraint.name))


def hashed_file_gaps(inputs: Inputs, prediction: Prediction, target: Target) -> Iterator[Finding]:
    """What pip would have to install beside a file with hashes, though the file gives no pin and hash for it."""
    written = applicable(inputs.requirements, target)
    installed = {name: pin for name, pin in prediction.installed.items() if not pin.preinstalled}
    needed_by = {
        constraint.name: parent.name
        for constraint, parent in reversed(prediction.edges)
        if parent and constraint.name in installed and parent.name != constraint.name
    }
    yield from _unpinned_dependencies(written, needed_by)
    files = {requirement.origin.file for requirement in written if requirement.hashes}
    hashed = {requirement.name for requirement in written if requirement.hashes}
    for requirement in written:
        is_loose = not (
            requirement.url or (requirement.name in hashed and (exact_version(requirement) or not requirement.hashes))
        )
        if requirement.name and requirement.name in installed and requirement.origin.file in files and is_loose:
            message = f"{requirement.text} needs `==` and a hash, as other lines of this file have hashes"
            yield Finding(
                MISSING_PIN,
                "error",
                (requirement.name,),
                message,
                _COMPILE_AGAIN,
                _SYMPTOM,
                _EVIDENCE,
                requirement.origin,
            )


def unhashed_dependencies(inputs: Inputs, lock: Lock) -> Iterator[Finding]:
    """Warn of what a lock adds to an input file with hashes."""
    if hashed := {line.name for line in inputs.requirements if line.hashes}:
        installed = (package for package in lock.packages if not package.preinstalled)
        needed_by = {package.name: parent for package in installed for parent in package.via if parent in hashed}
        for gap in _unpinned_dependencies(applicable(inputs.requirements, lock.target), needed_by):
            yield dataclasses.replace(gap, severity="warning")


def _unpinned_dependencies(written: Sequence[Requirement], needed_by: Mapping[str, str]) -> Iterator[Finding]:
    """`needed_by` gives, for each package to be installed, one that requires it."""
    matrix = load_matrix()
    hashed = {
        requirement.name: requirement for requirement in written if requirement.hashes and not requirement.no_deps
    }
    named = {*(requirement.name for requirement in written), *matrix.stacks["in-every-venv"]}
    for name, parent in sorted(needed_by.items()):
        # Another build of torch than the one that was judged has other libraries.
        is_other_build = matrix.torch.is_runtime(name) and parent in hashed and "+" in hashed[parent].text
        if name not in named and parent in hashed and not is_other_build:
            message = f"{parent} requires {name}, which this file with hashes does not pin"
            yield Finding(
                MISSING_PIN, "error", (name,), message, _COMPILE_AGAIN, _SYMPTOM, _EVIDENCE, hashed[parent].origin
            )
