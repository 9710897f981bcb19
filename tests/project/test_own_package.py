"""What is installed in place, and what goes on Python's path."""

from pathlib import Path

import pytest

from envforge.project.own_package import OwnPackage, find_own_package

SETUP = "from setuptools import setup\nsetup(name='mine', version='1')\n"
PROJECT = "[project]\nname = 'mine'\nversion = '1'\n"
SETUPTOOLS = "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'\n" + PROJECT
HATCH = "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n" + PROJECT
CUDA = "from torch.utils.cpp_extension import CUDAExtension\nops = CUDAExtension('mine._C', [])\n" + SETUP
PACKAGE = {"mine/__init__.py": ""}
EDITABLE, ON_PATH = OwnPackage((".",)), OwnPackage((), (".",))
CASES = {
    "src layout": ({"pyproject.toml": SETUPTOOLS, "src/mine/__init__.py": ""}, "import mine", EDITABLE),
    "src, undeclared": ({"src/mine/__init__.py": ""}, "import mine", OwnPackage((), ("src",))),
    "src as a package": ({"src/mine/a.py": ""}, "from src.mine import a", ON_PATH),
    "pkg_resources": ({"setup.py": "import pkg_resources\n" + SETUP, **PACKAGE}, "import mine", EDITABLE),
    "only neighbours": ({"tools/helper.py": "import os, torch"}, "import helper", OwnPackage()),
    "through a neighbour": ({"tools/helper.py": "import lib.a", "lib/a.py": ""}, "import helper", ON_PATH),
    "a module named like its folder": (
        {"tools/utils/utils.py": "", "tools/utils/config.py": "import utils.utils"},
        "import utils.config",
        OwnPackage(),
    ),
    "under lib": ({"lib/core/__init__.py": ""}, "def main():\n import core", OwnPackage((), ("lib",))),
    "not covered": ({"setup.py": SETUP, **PACKAGE, "lib/a.py": ""}, "import mine, lib.a", OwnPackage((".",), (".",))),
    "in a subfolder": ({"mine/setup.py": SETUP, "mine/mine/__init__.py": ""}, "import mine.a", None),
    "unused kernels": ({"setup.py": CUDA, **PACKAGE}, "import mine", ON_PATH),
    "optional kernels": ({"setup.py": CUDA, **PACKAGE}, "import mine\ntry: import mine._C\nexcept: pass", ON_PATH),
    "needed kernels": ({"setup.py": CUDA, "mine/__init__.py": "from . import _C"}, "import mine", EDITABLE),
    "torch by way of the version": (
        {"setup.py": "from mine import version\n" + SETUP, "mine/__init__.py": "import torch"},
        "import mine",
        ON_PATH,
    ),
    "no setup script": ({"setup.py": "import os\nos.system('wget')", **PACKAGE}, "import mine", ON_PATH),
    "several packages": ({"pyproject.toml": SETUPTOOLS, **PACKAGE, "configs/a.py": ""}, "import mine", ON_PATH),
    "no package": ({"pyproject.toml": HATCH + "[tool.uv]\npackage = false", **PACKAGE}, "import mine", ON_PATH),
    "another backend": ({"pyproject.toml": HATCH, **PACKAGE}, "import mine", EDITABLE),
    "an application": ({"pyproject.toml": HATCH, "lib/a.py": ""}, "import lib.a", ON_PATH),
    "only tools' settings": ({"pyproject.toml": "[tool.ruff]\n", **PACKAGE}, "import mine", ON_PATH),
    "a broken script": (PACKAGE, "print 'old'", OwnPackage()),
}


def write(files):
    for name, text in {"requirements.txt": "", **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("case", CASES)
def test_what_a_script_in_a_subfolder_needs(case):
    files, script, expected = CASES[case]
    write({**files, "tools/train.py": script})
    assert find_own_package(["tools/train.py"]) == (expected or OwnPackage(("./mine",), ("mine",)))


def test_without_a_build_the_path_stands_in():
    write({"pyproject.toml": SETUPTOOLS, "src/mine/__init__.py": "", "train.py": "import mine"})
    assert find_own_package(["train.py"], build=False) == OwnPackage((), ("src",))


def test_a_project_is_installed_for_a_command_that_names_no_script():
    write({"setup.py": SETUP, **PACKAGE})
    assert find_own_package([]) == EDITABLE
