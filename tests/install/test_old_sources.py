import ensurepip
import json
import re
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from envforge.install.compiling import compile_failure
from support.fake_stack import THIS_PYTHON
from support.wheels import make_sdist, metadata_text, source_tree

BUILD_SYSTEM = '[build-system]\nrequires = ["tool"]\nbuild-backend = "tool"\n'


def test_source_that_todays_tools_refuse_is_locked_and_built_with_those_of_its_time(envforge, stack):
    backend = source_tree("old", "1.0")["backend.py"]
    stack.add("tool", "1.0", files={"tool.py": backend}, uploaded="2020-01-01T00:00:00Z")
    stack.add("tool", "2.0", files={"tool.py": "raise SystemExit('too old')"}, uploaded="2026-10-01T00:00:00Z")
    sdist = make_sdist("old", "1.0", dynamic=True, tree={"pyproject.toml": BUILD_SYSTEM})
    stack.add_file("old", *sdist, uploaded="2021-01-01T00:00:00Z")
    outcome = envforge("build", "old", "-t", "cpu", "--python", THIS_PYTHON, "--venv", "env", "--no-validate")
    assert outcome.status == 0, outcome.stderr
    assert Path(f"env/lib/python{THIS_PYTHON}/site-packages/old-1.0.dist-info").is_dir()


@pytest.mark.parametrize("is_update", [False, True])
def test_source_whose_requirements_uv_cannot_parse_is_installed_and_stays_installed(envforge, stack, is_update):
    sdist = make_sdist("old", "1.0", dynamic=True, requires=["opencv-python (>=3.) ; extra == 'all'"], extras=["all"])
    stack.add_file("old", *sdist, uploaded="2021-01-01T00:00:00Z")
    options = ["-t", "cpu", "--python", THIS_PYTHON, "--venv", "env", "--", "python", "-c"]
    if is_update:
        assert envforge("run", "torch", *options, "pass").status == 0
    outcome = envforge("run", "torch", "old", *options, "import old; print(old.__version__)")
    assert (outcome.status, outcome.stdout) == (0, "1.0\n"), outcome.stderr
    assert "Updating" not in envforge("run", "old", "torch", *options, "import old").stderr


@pytest.mark.parametrize("is_update", [False, True])
def test_a_build_that_imports_torch_without_declaring_it_gets_the_locked_one(envforge, stack, is_update):
    stack.add("psutil", "7.0")
    check = "import torch, psutil, importlib.metadata as m\nassert m.version('torch') == '2.9.0'\n"
    backend = check + source_tree("extension", "1.0")["backend.py"]
    recorded = {"PKG-INFO": metadata_text("extension", "1.0"), "requires.txt": "needed\n\n[test]\npytest\n"}
    tree = {"backend.py": backend, **{f"extension.egg-info/{name}": text for name, text in recorded.items()}}
    stack.add_file("extension", *make_sdist("extension", "1.0", dynamic=True, tree=tree))
    stack.add("needed", "1.0")
    options = ["-t", "cpu", "--python", THIS_PYTHON, "--venv", "env", "--", "python", "-c"]
    if is_update:
        assert envforge("run", "torch==2.9.0", *options, "pass").status == 0
    outcome = envforge("run", "torch==2.9.0", "extension", *options, "import extension, needed")
    assert outcome.status == 0, outcome.stderr


def test_a_build_that_misses_an_unknown_module_fails_with_its_own_error(envforge, stack):
    stack.add_file("extension", *make_sdist("extension", "1.0", tree={"backend.py": "import unheard_of"}))
    outcome = envforge("build", "extension", "-t", "cpu", "--python", THIS_PYTHON, "--venv", "env", "--no-validate")
    assert outcome.status == 1
    assert "No module named 'unheard_of'" in outcome.stderr


def test_a_project_that_todays_tools_refuse_is_installed_in_place_and_its_folder_stays_clean(envforge, stack):
    """The stand-in for setuptools asks for wheel and leaves an egg-info in the project, as the real one does."""
    backend = source_tree("mine", "1.0")["backend.py"] + "\nbuild_editable = build_wheel\n"
    backend += "def get_requires_for_build_editable(config_settings=None): return ['wheel']\n"
    litter = "import os\nos.makedirs('mine.egg-info', exist_ok=True)\n"
    for version, day, text in (("60", "2022", litter + backend), ("99", "2026", "import pkg_resources")):
        stack.add("setuptools", version, files={"tool.py": text}, uploaded=f"{day}-01-01T00:00:00Z")
    stack.add("wheel", "0.37", uploaded="2022-01-01T00:00:00Z")
    Path("project").mkdir()
    tree = source_tree("mine", "1.0") | {"pyproject.toml": BUILD_SYSTEM.replace('["tool"]', '["setuptools"]')}
    for name, text in tree.items():
        Path("project", name).write_text(text)
    options = ["-t", "cpu", "--python", THIS_PYTHON, "--", "python", "-c", "import mine"]
    outcome = envforge("run", "-e", "./project", *options)
    assert outcome.status == 0, outcome.stderr
    assert {path.name for path in Path("project").iterdir()} == tree.keys()


RUN = ["-t", "cpu", "--python", THIS_PYTHON, "--venv", "env", "--", "python", "-c"]
# A backend whose wheel has a compiled file, and records the versions that the build saw. It counts its compiles.
COMPILER = """
import importlib.metadata, zipfile
{imports}
pure = build_wheel

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    print("[1/2] c++ -O2 -c /src/kernel.cpp -o kernel.o")
    with open({log!r}, "a") as log:
        print(*(importlib.metadata.version(name) for name in {seen!r}), file=log)
    if {error!r}:
        raise SystemExit({error!r})
    return pure(wheel_directory)
"""


def publish_extension(stack, *, imports="", declares=(), seen=(), error="", requires=()):
    """Returns a function that gives, for each compile so far, the versions of `seen` that it had."""
    log = Path("compiles.txt").absolute()
    fields = {"requires": requires, "files": {"extension/kernel.so": ""}}
    tree = source_tree("extension", "1.0", **fields)
    tree["backend.py"] += COMPILER.format(imports=imports, log=str(log), seen=seen, error=error)
    tree["pyproject.toml"] = tree["pyproject.toml"].replace("[]", json.dumps(declares))
    stack.add_file("extension", *make_sdist("extension", "1.0", tree=tree, **fields), uploaded="2026-12-01T00:00:00Z")
    return lambda: log.read_text().splitlines()


@pytest.mark.parametrize("how", [{"imports": "import torch"}, {"declares": ["torch"]}], ids=["undeclared", "declared"])
def test_an_extension_is_compiled_once_for_each_locked_torch(envforge, stack, how):
    compiles = publish_extension(stack, seen=["torch"], requires=["torch"], **how)
    stack.add("other", "1.0")
    for inputs in (["torch==2.8.0"], ["torch==2.8.0", "other"], ["torch==2.9.0"]):
        outcome = envforge("run", *inputs, "extension", *RUN, "pass")
        assert outcome.status == 0, outcome.stderr
    assert compiles() == ["2.8.0", "2.9.0"]


def test_an_old_torch_is_built_against_with_the_setuptools_of_its_time(envforge, stack):
    stack.add("torch", "1.13.1", files={"torch.py": ""}, uploaded="2022-12-15T00:00:00Z")
    stack.add("setuptools", "69", uploaded="2023-12-01T00:00:00Z")
    stack.add("setuptools", "99", uploaded="2026-01-01T00:00:00Z")
    stack.add("wheel", "0.42", uploaded="2023-12-01T00:00:00Z")
    # uv resolves again for what the backend asks, and would then take the newest setuptools.
    imports = "import torch\ndef get_requires_for_build_wheel(config_settings=None): return ['wheel']"
    compiles = publish_extension(stack, imports=imports, declares=["setuptools"], seen=["torch", "setuptools"])
    outcome = envforge("run", "torch==1.13.1", "extension", *RUN, "pass")
    assert (outcome.status, compiles()) == (0, ["1.13.1 69"]), outcome.stderr


def test_undeclared_cython_and_numpy_are_added_for_the_metadata_and_for_the_install(envforge, stack):
    stack.add("cython", "3.0", files={"Cython.py": ""})
    for version in ("1.26.4", "2.99"):
        stack.add("numpy", version)
    asks_pip = "Command '['python', '-m', 'pip', 'wheel', '--quiet', 'cython>=0.27']' returned non-zero exit status 1"
    check = f"import importlib.util as u, numpy\nassert u.find_spec('Cython'), {asks_pip!r}\n"
    backend = check + source_tree("masks", "1.0")["backend.py"]
    backend += "open({!r}, 'w').write(numpy.__version__)".format(str(Path("numpy.txt").absolute()))
    stack.add_file("masks", *make_sdist("masks", "1.0", dynamic=True, tree={"backend.py": backend}))
    outcome = envforge("run", "masks", "numpy==1.26.4", *RUN, "import masks")
    assert (outcome.status, Path("numpy.txt").read_text()) == (0, "1.26.4"), outcome.stderr


def test_code_that_does_not_compile_for_the_locked_torch_is_tried_once_and_gets_a_short_error(envforge, stack):
    error = "noise\n" * 50 + "/src/kernel.cpp:7:3: error: 'AT_CHECK' was not declared in this scope"
    compiles = publish_extension(stack, imports="import torch", seen=["torch"], error=error)
    outcome = envforge("run", "torch==2.9.0", "extension", *RUN, "pass")
    assert (outcome.status, compiles()) == (1, ["2.9.0"])
    assert "Compiling extension, which can take many minutes" in outcome.stderr
    assert "extension 1.0 must be compiled" in outcome.stderr
    assert "kernel.cpp:7:3: error: 'AT_CHECK'" in outcome.stderr
    assert "noise" not in outcome.stderr


@pytest.mark.parametrize(
    ("output", "need"),
    [
        ("error: command 'gcc' failed: No such file or directory: 'gcc'", "compiler (gcc and g++)"),
        ("error: command 'x86_64-linux-gnu-gcc' failed: No such file or directory", "compiler (gcc and g++)"),
        ("CalledProcessError: Command '['which', 'c++']' returned non-zero exit status 1.", "compiler (gcc and g++)"),
        ("OSError: CUDA_HOME environment variable is not set. Please set it", "CUDA toolkit (nvcc)"),
        ("error: [Errno 2] No such file or directory: '/usr/local/cuda/bin/nvcc'", "CUDA toolkit (nvcc)"),
        ("a.c:4:10: fatal error: Python.h: No such file or directory", "Python's headers (Python.h)"),
        ("a.c:4:10: fatal error: 'mpi.h' file not found", "the header mpi.h"),
    ],
)
def test_a_failed_compile_names_what_it_needs(output, need):
    assert compile_failure(output, "a", "a 1.0", "3.11").message.endswith(need)


def test_the_dockerfiles_builder_gives_a_failed_build_the_installed_packages_and_old_tools(envforge, stack):
    for name, versions in {"setuptools": ["65", "99"], "wheel": ["0.38"], "cython": ["0.29"], "needed": ["1"]}.items():
        for version in versions:
            stack.add(name, version)
    stack.add("pip", "24.0", files={})
    backend = "import needed, setuptools\nassert setuptools.__version__ == '65'\n"
    backend += source_tree("old", "1.0")["backend.py"]
    stack.add_file("old", *make_sdist("old", "1.0", tree={"backend.py": backend}))
    outcome = envforge("dockerfile", "old", "needed", "-t", "cpu", "--python", THIS_PYTHON, "-o", "image")
    assert outcome.status == 0, outcome.stderr
    venv.create("env")
    bundled = next(Path(ensurepip.__file__).with_name("_bundled").glob("pip-*.whl"))
    shutil.unpack_archive(bundled, f"env/lib/python{THIS_PYTHON}/site-packages", "zip")  # far quicker than ensurepip
    python = Path("env/bin/python").absolute()
    steps = re.findall(r"PIP_CONFIG_FILE=\S+ python (.*)", Path("image/Dockerfile").read_text())
    for step in steps:
        words = step.replace("/built", str(Path("built").absolute())).split()
        subprocess.run([python, *words, "--no-cache-dir"], cwd="image", check=True)
    assert [path.name for path in Path("built").rglob("*.dist-info")] == ["old-1.0.dist-info"]


def test_a_project_is_compiled_again_after_another_venv_replaced_its_compiled_module(envforge, stack):
    tree = source_tree("mine", "1.0", requires=["torch"]) | {"mine/__init__.py": ""}
    tree["backend.py"] += """
def build_editable(*arguments, **options):
    import importlib.metadata, torch
    pathlib.Path("mine/kernel.so").write_text(importlib.metadata.version("torch"))
    return build_wheel(*arguments, **options)
"""
    Path("project/mine").mkdir(parents=True)
    for name, text in tree.items():
        Path("project", name).write_text(text)
    for torch in ("2.8.0", "2.9.0", "2.8.0"):
        options = ["-t", "cpu", "--python", THIS_PYTHON, "--venv", torch]
        outcome = envforge("run", f"torch=={torch}", "-e", "./project", *options, "--", "true")
        assert (outcome.status, Path("project/mine/kernel.so").read_text()) == (0, torch), outcome.stderr
