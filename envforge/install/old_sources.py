"""Install source releases whose builds fail as they are: they import what they do not declare, or need old tools."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import hashlib
import json
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.core.data import cache_dir, read_compat, stack
from envforge.core.distributions import DistFile, IndexSettings
from envforge.core.errors import Refusal
from envforge.core.files import sha256_of, write_atomically
from envforge.core.lock import Lock, LockedPackage
from envforge.core.reporting import Reporter
from envforge.core.url_variables import as_written
from envforge.index.build_needs import missing_package
from envforge.index.client import Index
from envforge.index.core_metadata import usable_requirement
from envforge.index.project_builds import project_tools_date
from envforge.index.releases import release_date
from envforge.install.compiling import SHOW_BUILD_OUTPUT, compile_failure
from envforge.install.local_projects import fresh_builds, project_folder
from envforge.install.uv import BuildFailed, login_variables, run_uv, write_listing
from envforge.targets.pythons import build_tools_date

_FAILED_PACKAGE = re.compile(r"Failed to (?:download and )?build `([\w.-]+)(?:==| @ )")
_REQUIREMENT = re.compile(r"(?m)(?<=^Requires-Dist: )[^\r\n]+")


def run_install(
    command: Sequence[str],
    listing: Path,
    lock: Lock,
    packages: Sequence[LockedPackage],
    python: Path,
    settings: IndexSettings,
    reporter: Reporter,
) -> list[str]:
    """Run uv's `command`, which installs `packages` from `listing`, and help the builds that fail.

    Returns the further options that it took. They, and the listing, must be used to install the same again.
    """
    installer = _Installer(command, listing, lock, python, settings, reporter)
    listed = {package.name: package for package in packages}
    # A build that needs help runs alone, later: uv's constraints hold for all builds, and one failure ends all.
    failed: dict[str, BuildFailed] = {}
    while True:
        try:
            installer.install([package for package in packages if package.name not in failed])
            break
        except BuildFailed as error:
            named = _FAILED_PACKAGE.search(error.output)
            if not named or (name := canonicalize_name(named[1])) not in listed or name in failed:
                raise
            failed[name] = error
    for broken, failure in failed.items():
        listed[broken] = installer.install_with_help(listed[broken], failure)
    write_listing(lock, list(listed.values()), listing)
    return installer.options(list(listed.values()))


@dataclasses.dataclass
class _Help:
    """What one package's build is given beyond what it declares."""

    packages: list[str] = dataclasses.field(default_factory=list)
    old_tools: list[str] = dataclasses.field(default_factory=list)  # pins
    in_place: bool = False  # it is built in the environment itself

    @property
    def has_torch(self) -> bool:
        return self.in_place or "torch" in self.packages


class _Installer:
    def __init__(
        self,
        command: Sequence[str],
        listing: Path,
        lock: Lock,
        python: Path,
        settings: IndexSettings,
        reporter: Reporter,
    ) -> None:
        self._command, self._listing, self._lock = command, listing, lock
        self._python, self._settings, self._reporter = python, settings, reporter
        self._locked = {package.name: package for package in lock.packages}
        self._help: dict[str, _Help] = {}

    def install(self, packages: Sequence[LockedPackage]) -> None:
        write_listing(self._lock, packages, self._listing)
        with fresh_builds(packages) as variables:
            variables |= login_variables(self._lock) | SHOW_BUILD_OUTPUT
            run_uv([*self._command, *self.options(packages)], self._settings, self._reporter, variables)

    def install_with_help(self, package: LockedPackage, failure: BuildFailed) -> LockedPackage:
        """Add what the build lacks, then take old tools, then build as in its time. Returns what was installed."""
        given = self._help[package.name] = _Help()
        reported: Refusal | None = None
        while True:
            if not self._add_missing(package, given, failure.output):
                compiled = self._compile_failure(package, failure)
                reported = compiled or reported or failure
                # Other tools do not mend C++ that is written for another torch, and each try takes minutes.
                if (compiled and given.has_torch) or not self._take_old_tools(package, given):
                    break
            try:
                self.install([package])
                return package
            except BuildFailed as error:
                failure = error
            except Refusal:
                if not reported:  # else the old tools do not go with those that it declares
                    raise
                break
        if package.url or given.has_torch or not (wheel := self._old_wheel(package, given)):
            named = BuildFailed(reported.id, reported.message, hint=reported.hint)
            named.package = package.name
            raise named
        del self._help[package.name]
        files = (DistFile(wheel.name, wheel.as_uri(), sha256_of(wheel)),)
        package = dataclasses.replace(package, url=wheel.as_uri(), files=files, from_source=False)
        self.install([package])
        return package

    def options(self, packages: Sequence[LockedPackage]) -> list[str]:
        """Write what these packages' builds are given, and return it as options of uv."""
        built = [package.name for package in packages if package.from_source or package.name in self._help]
        if not built:
            return []
        helped = {name: self._help[name] for name in built if name in self._help}
        lines = ["[extra-build-dependencies]"]
        lines += [f"{json.dumps(name)} = {json.dumps(self._requirements(given))}" for name, given in helped.items()]
        # uv forgets those versions once a backend names further needs, so they are constraints too.
        held = [pin for given in helped.values() for pin in (*self._locked_pins(given), *given.old_tools)]
        held = held if len(packages) == 1 else []
        if torch := self._locked.get("torch"):
            # A build that declares torch gets the lock's too. The variable makes uv cache a wheel for each torch.
            held.append(f"torch=={Version(torch.version).public}" if torch.preinstalled else _pin(torch))
            lines.append("[extra-build-variables]")
            marker = f"{{ ENVFORGE_BUILT_FOR = {json.dumps(torch.version)} }}"
            lines += [f"{json.dumps(name)} = {marker}" for name in built if name in torch.via or name in helped]
        settings, constraints = self._listing.with_name("uv.toml"), self._listing.with_name("build-constraints.txt")
        write_atomically(settings, "\n".join(lines))
        write_atomically(constraints, "\n".join(held))
        in_place = [f"--no-build-isolation-package={name}" for name, given in helped.items() if given.in_place]
        return [f"--config-file={settings}", *([f"--build-constraints={constraints}"] if held else []), *in_place]

    def _add_missing(self, package: LockedPackage, given: _Help, output: str) -> bool:
        """Give the build the package that it lacked. Return whether there is something new to try."""
        name = missing_package(output, self._locked)
        if name is None or name in given.packages or given.in_place:
            return False
        torch = self._locked.get("torch")
        if name != "torch":
            given.packages.append(name)
        elif torch and torch.preinstalled and self._lock.overlay:
            given.in_place = True  # the image's build of torch is on no index
        else:
            given.packages += [name, *(tool for tool in stack("extension-build") if tool in self._locked)]
            if self._latest_tools_for_torch():
                self._take_old_tools(package, given)
        return True

    def _latest_tools_for_torch(self) -> datetime.date | None:
        old, torch = read_compat("source-builds.toml")["old-torch"], self._locked.get("torch")
        is_old = torch and SpecifierSet(old["versions"]).contains(torch.version)
        return datetime.date.fromisoformat(old["tools"]) if is_old else None

    def _take_old_tools(self, package: LockedPackage, given: _Help) -> bool:
        """Hold the build to the tools of the package's time, and of its torch's. Return whether that is new."""
        if given.old_tools or given.in_place:
            return False
        dates = [self._tools_date(package), self._latest_tools_for_torch() if given.has_torch else None]
        if not (date := min(filter(None, dates), default=None)):
            return False
        self._reporter.status(f"Building {package.name} with the tools of {date}")
        wanted = self._listing.with_name("build-tools.txt")
        options = [f"--python={self._python}", f"--exclude-newer={date}", "--no-deps", "--no-header", "--no-annotate"]
        for tool in (*stack("build-tools"), *read_compat("source-builds.toml")["dated"]):
            write_atomically(wanted, tool)
            with contextlib.suppress(Refusal):  # the index may lack it, or give no dates
                given.old_tools += run_uv(["pip", "compile", *options, str(wanted)], self._settings, Reporter()).split()
        return bool(given.old_tools)

    def _tools_date(self, package: LockedPackage) -> datetime.date | None:
        python = self._lock.target.python_minor
        if package.url:
            return project_tools_date(project_folder(package), python)
        with Index(self._settings, Reporter()) as index:
            return build_tools_date(release_date(index.release(package.name, Version(package.version))), python)

    def _locked_pins(self, given: _Help) -> list[str]:
        return [_pin(self._locked[name]) for name in self._from_the_lock(given)]

    def _from_the_lock(self, given: _Help) -> list[str]:
        """What the build is given in the lock's version: all that the lock has, but for the build tools."""
        dated = {*stack("build-tools"), *(pin.partition("==")[0] for pin in given.old_tools)}
        return [name for name in given.packages if name in self._locked and name not in dated]

    def _requirements(self, given: _Help) -> list[str]:
        used = {*given.packages, *stack("build-tools")}
        tools = [pin for pin in given.old_tools if pin.partition("==")[0] in used]
        return [*given.packages, *self._locked_pins(given), *tools]

    def _compile_failure(self, package: LockedPackage, failure: BuildFailed) -> Refusal | None:
        shown = _pin(package) if package.url else f"{package.name} {package.version}"
        return compile_failure(failure.output, package.name, shown, self._lock.target.python_minor)

    def _old_wheel(self, package: LockedPackage, given: _Help) -> Path | None:
        """Build the locked archive with all the tools of its own time, and cache the wheel. None if that fails too."""
        date, pins = self._tools_date(package), self._locked_pins(given)
        with Index(self._settings, Reporter()) as index, tempfile.TemporaryDirectory(prefix="envforge-") as scratch:
            files = index.release(package.name, Version(package.version))
            source = next((file for file in files if not file.is_wheel and index.sha256(file) in package.hashes), None)
            if source is None or date is None:
                return None
            key = hashlib.sha256(repr((index.sha256(source), pins)).encode()).hexdigest()[:32]
            kept = cache_dir() / "built-wheels" / f"{key}-{self._lock.target.python_minor}"
            if not any(kept.glob("*.whl")):
                self._reporter.status(f"Building {package.name} {package.version} with the tools of {date}")
                archive = Path(scratch, Path(source.filename).name)
                index.save(source.url, archive, package.hashes, lambda _: None)
                options = [f"--python={self._python}", f"--out-dir={scratch}", f"--exclude-newer={date}"]
                options += [f"--exclude-newer-package={name}=false" for name in self._from_the_lock(given)]
                with contextlib.suppress(Refusal):  # the caller has an earlier failure to report
                    arguments = ["build", "--wheel", *options, *self.options([package]), str(archive)]
                    run_uv(arguments, self._settings, self._reporter)
                for wheel in Path(scratch).glob("*.whl"):
                    _copy_with_valid_requirements(wheel, Path(scratch, "mended.zip"))
                    write_atomically(kept / wheel.name, Path(scratch, "mended.zip").read_bytes())
            return next(kept.glob("*.whl"), None)


def _copy_with_valid_requirements(wheel: Path, copy: Path) -> None:
    """Copy a wheel, mending requirements that uv refuses, such as gym 0.21's `opencv-python>=3.`."""
    with zipfile.ZipFile(wheel) as original, zipfile.ZipFile(copy, "w") as mended:
        for member in original.infolist():
            data = original.read(member)
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", member.filename):
                data = _REQUIREMENT.sub(_valid_requirement, data.decode(errors="replace")).encode()
            mended.writestr(member, data)


def _valid_requirement(requirement: re.Match[str]) -> str:
    try:
        return usable_requirement(requirement[0])
    except InvalidRequirement:
        return requirement[0]


def _pin(package: LockedPackage) -> str:
    return f"{package.name} @ {as_written(package.url)}" if package.url else f"{package.name}=={package.version}"
