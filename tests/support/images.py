"""Help for tests of Dockerfiles and images."""

import dataclasses
from pathlib import Path

from envforge.formats.lock_file import read_lock
from envforge.formats.lock_requirements import render_requirements


def plant(envforge, file, name, version):
    """Put a package into a lock behind the resolver's back."""
    lock = read_lock(Path(file))
    other = envforge("lock", "-t", "cpu", "--python", lock.target.python, "-o", "other.txt", f"{name}=={version}")
    assert other.status == 0, other.stderr
    planted = [package for package in read_lock(Path("other.txt")).packages if package.name == name]
    packages = (*(package for package in lock.packages if package.name != name), *planted)
    Path(file).write_text(render_requirements(dataclasses.replace(lock, packages=packages), folder=Path()))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
