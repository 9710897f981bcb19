"""A venv with the Python and the versions of a Colab image. The index's build of torch stands in for the image's."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from uv import find_uv_bin

from benchmarks.repositories.measure import NotPrepared, offline_builds
from envforge.install.uv import find_python
from envforge.targets.colab import colab_target

HERE = Path(__file__).resolve().parent
IMAGE = "2026.08"


@contextlib.contextmanager
def stand_in(venv: Path) -> Iterator[Path]:
    image, uv = colab_target("colab-gpu", IMAGE), find_uv_bin()
    lines = (HERE / "left_out.txt").read_text(encoding="utf-8").splitlines()
    left_out = [pattern for line in lines for pattern in line.partition("#")[0].split()]
    pins = {
        name: f"{name}=={version.partition('+')[0]}"
        for name, version in image.preinstalled.items()
        if not any(fnmatch(name, pattern) for pattern in left_out)
    }
    install = ["pip", "install", "--python", venv]
    try:
        for words in (
            ["venv", "--no-project", "--python", find_python(image.python_minor), venv],
            [*install, "--no-deps", *pins.values()],
            [*install, pins["torch"]],
        ):
            if subprocess.call([uv, "--quiet", *words], cwd=venv.parent, env=os.environ | offline_builds()):
                raise NotPrepared("cannot make the stand-in for Colab")
        (venv / "bin/uv").symlink_to(uv)  # Colab has the program, but not the package
        for program in ("apt", "apt-get"):  # Colab's ask no questions, and this machine's are not to be used
            (venv / "bin" / program).symlink_to(shutil.which("true"))
        (packages,) = venv.glob("lib/*/site-packages")
        shutil.copy(HERE / "offline_builds.py", packages / "_offline_builds.py")
        (packages / "_offline_builds.pth").write_text("import _offline_builds\n")
        yield venv
    finally:
        shutil.rmtree(venv, ignore_errors=True)
