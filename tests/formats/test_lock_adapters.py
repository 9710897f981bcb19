"""The wheel that carries a lock's adapters: where it lies, who installs it, and what happens when it is lost."""

import re
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path, PurePosixPath

import pytest
from uv import find_uv_bin

from envforge.formats import adapter_wheel
from envforge.formats.lock_file import read_lock
from envforge.matrix.adapters import adapters
from support.stack import IMAGE, rules_in, write_freeze

PYTHON = "{}.{}".format(*sys.version_info)
TARGET = ("-t", "cpu", "--python", PYTHON)
LOCK = Path("requirements.cpu.txt")
ADAPTED = "import numpy\nprint(numpy.float('1.5'))\n"


@pytest.fixture
def lock(stack, envforge):
    """Locks a script that needs an adapter. With `toolkit==0.9`, a dependency's bound must be lifted too."""
    stack.add("native", "1.0", tag="cp38-cp38-manylinux1_x86_64")
    stack.add("native", "1.1")
    stack.add("toolkit", "0.9", requires=["native>=1,<1.1"])
    Path("train.py").write_text(ADAPTED)

    def run(*options):
        return envforge("lock", "numpy==2.1.3", "train.py", "--forward", *TARGET, *options)

    return run


@pytest.fixture
def upgrade_envforge(monkeypatch):
    """Call it to get an envforge whose adapters have other source."""
    source = adapter_wheel._source

    def upgrade():
        monkeypatch.setattr(adapter_wheel, "_source", lambda path: source(path) + "# mended\n")
        adapter_wheel.build_wheel.cache_clear()

    yield upgrade
    adapter_wheel.build_wheel.cache_clear()


def wheels(folder="."):
    return sorted(Path(folder).glob("envforge-adapters/*"))


def is_adapted(venv):
    done = subprocess.run([Path(venv, "bin/python"), "-c", ADAPTED], capture_output=True, text=True)
    assert done.stdout == "1.5\n" or "no attribute 'float'" in done.stderr
    return done.returncode == 0


def empty_venv(name="plain"):
    subprocess.run([find_uv_bin(), "venv", "-q", f"--python={sys.executable}", name], check=True)
    return Path(name).absolute()


@pytest.mark.parametrize(("installer", "name"), [("pip", "x.txt"), ("uv", "x.txt"), ("uv", "pylock.toml")])
def test_plain_installers_take_the_wheel_from_any_folder_and_not_an_indexs(lock, stack, installer, name):
    assert lock("-o", f"made here/{name}").status == 0
    Path("made here").rename("moved here")
    path, venv = Path("moved here", name), empty_venv()
    stack.add("envforge-adapters", "1")  # as near as PyPI lets a stranger come
    uv = [find_uv_bin(), "pip", "install", f"--python={venv}", f"--index-url={stack.url}"]
    pip = [sys.executable, "-m", "pip", f"--python={venv}", "install", "--no-compile"]
    subprocess.run([*(pip if installer == "pip" else uv), "-r", path], check=True)
    assert is_adapted(venv)


def test_without_hashes_the_lock_names_the_file(lock):
    Path("own").mkdir()
    Path("own/pyproject.toml").write_text('[project]\nname = "own"\nversion = "1"\n')
    assert lock("./own").status == 0
    assert f"\n./{wheels()[0]}\n" in LOCK.read_text()
    assert lock("./own", "--locked").status == 0


def test_a_venv_gains_and_loses_the_adapters_with_its_lock(lock, envforge):
    command = ("run", "numpy==2.1.3", "train.py", "--forward", *TARGET, "--", "python", "train.py")
    assert (envforge(*command).status, is_adapted(".venv-cpu"), len(wheels())) == (0, True, 1)
    Path("train.py").write_text("import numpy\n")
    assert (envforge(*command).status, is_adapted(".venv-cpu"), wheels(), wheels(".venv-cpu")) == (0, False, [], [])
    assert not Path("envforge-adapters").exists()


def test_an_existing_python_gains_and_loses_them_and_the_project_gets_no_file(lock, envforge):
    venv = empty_venv()
    build = ("build", "numpy==2.1.3", "--system", "--env", str(venv), "--no-validate", *TARGET)
    assert (envforge(*build, "train.py", "--forward").status, is_adapted(venv)) == (0, True)
    assert "envforge lock THIS_FILE" in lock("-o", "-").stdout
    assert sorted(path.name for path in Path().iterdir()) == ["plain", "train.py"]
    assert (envforge(*build).status, is_adapted(venv)) == (0, False)


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("changed")])
def test_a_lost_wheel_fails_the_check_and_is_made_again(lock, envforge, spoil):
    lock()
    (wheel,) = wheels()
    before = (LOCK.read_bytes(), wheel.read_bytes())
    spoil(wheel)
    checked = lock("--locked")
    assert (checked.status, "missing or changed" in checked.stdout + checked.stderr) == (1, True)
    assert "lock-out-of-date" in rules_in(envforge("check", str(LOCK), "--json"))
    assert (envforge("build", str(LOCK), "--no-validate").status, is_adapted(".venv-cpu")) == (0, True)
    assert (envforge("lock", str(LOCK)).status, LOCK.read_bytes(), wheel.read_bytes()) == (0, *before)


def test_another_envforge_installs_the_pinned_wheel_and_cannot_make_it_again(lock, envforge, upgrade_envforge):
    lock()
    lock("-o", "other.txt")
    (old,) = wheels()
    upgrade_envforge()
    assert lock("--locked").status == 0
    assert envforge("build", str(LOCK), "--no-validate").status == 0
    assert [path.name for path in wheels(".venv-cpu")] == [old.name]
    lock()
    assert len(wheels()) == 2  # the other lock still uses the old one
    old.unlink()
    refused = envforge("build", "other.txt", "--no-validate", "--json")
    assert (refused.status, refused.json["error"]["id"]) == (1, "adapters-lost")


def test_an_overlay_is_completed_with_its_adapters_and_validation_looks_for_them(lock, envforge):
    image = ("-t", "colab-gpu", "--python", PYTHON, "--preinstalled", write_freeze(IMAGE))
    assert envforge("lock", "toolkit==0.9", "train.py", "--forward", *image).status == 0
    assert (envforge("build", "--venv", "whole", "--no-validate").status, is_adapted("whole")) == (0, True)
    subprocess.run([find_uv_bin(), "pip", "uninstall", "--python=whole", "envforge-adapters"], check=True)
    first = envforge("validate", "--env", "whole", "--device", "cpu", "--json").json["stages"]
    assert "envforge-adapters" in next(stage["detail"] for stage in first if stage["name"] == "versions")


def test_changes_diff_and_why_name_adapters_and_moves(lock, envforge):
    envforge("lock", "numpy==2.1.3", *TARGET)
    shutil.copy(LOCK, "before.txt")
    said = lock("native==1.0").stderr
    assert "+ adapter numpy-float" in said
    assert "+ move of native from 1.0 to 1.1" in said
    compared = envforge("diff", "before.txt", str(LOCK)).stdout
    assert "adapters: +numpy-float" in compared
    assert "moved: +native 1.0 -> 1.1" in compared
    assert "numpy-float <- " in envforge("why", "envforge-adapters", str(LOCK)).stdout
    assert read_lock(LOCK).moved[0].why in envforge("why", "native", str(LOCK)).stdout


def test_a_lock_that_lost_the_wheels_pin_is_not_installed(lock, envforge):
    lock()
    LOCK.write_text(re.sub(r"(?m)^envforge-adapters==.*\n(?: .*\n)+", "", LOCK.read_text()))
    assert envforge("build", str(LOCK), "--json").json["error"]["id"] == "missing-pin"
    assert (lock("--locked").status, lock().status, lock("--locked").status) == (1, 0, 0)


def test_the_wheel_of_any_adapter_holds_all_that_its_code_imports():
    for adapter in adapters().values():
        files = adapter_wheel.wheel_files([adapter])
        for path, text in files.items():
            package = str(PurePosixPath(path).parent).replace("/", ".")
            for module in re.findall(r"(?m)^\s*from (\.[\w.]*) import", text):
                assert resolve_name(module, package).replace(".", "/") + ".py" in files, (adapter.id, path)


def test_another_locks_wheel_is_no_requirement(lock, stack):
    lock()
    Path("more.txt").write_text(f"-r {LOCK}\n")
    assert "stale-line" in rules_in(lock("more.txt", "-o", "other.txt", "--json"))
    assert lock("more.txt", "-o", "other.txt", "--locked").status == 0
    assert not stack.paths("envforge-adapters")


def test_the_users_files_stay(lock):
    Path("envforge-adapters").write_text("mine")
    assert (lock().status, LOCK.exists()) == (2, False)
    Path("envforge-adapters").unlink()
    lock()
    Path("envforge-adapters/notes.txt").write_text("mine")
    Path("train.py").write_text("import numpy\n")
    lock()
    assert wheels() == [Path("envforge-adapters/notes.txt")]


def test_a_wheelhouse_carries_the_wheel(lock, envforge, upgrade_envforge):
    lock()
    assert envforge("download", str(LOCK), "-o", "all.tar").status == 0
    upgrade_envforge()
    shutil.rmtree("envforge-adapters")
    for venv in ("from-the-projects-lock", "from-its-own-lock"):
        assert envforge("build", "--wheelhouse", "all.tar", "--venv", venv, "--no-validate").status == 0
        assert is_adapted(venv)
        LOCK.unlink(missing_ok=True)


def test_a_docker_context_carries_the_wheel(lock, stack, envforge):
    lock("toolkit==0.9")
    assert envforge("dockerfile", str(LOCK), "-o", "context").status == 0
    assert "-r layer-adapters.txt" in Path("context/Dockerfile").read_text()
    assert read_lock(Path("context/requirements.txt")).adapters == read_lock(LOCK).adapters
    venv = empty_venv()
    for layer in ("wheels", "adapters"):
        install = [find_uv_bin(), "pip", "install", f"--python={venv}", "--no-deps", "--require-hashes"]
        subprocess.run([*install, f"--index-url={stack.url}", "-r", f"context/layer-{layer}.txt"], check=True)
    assert is_adapted(venv)


def test_the_cell_switches_them_on_in_the_running_kernel(lock, envforge):
    cell = ("toolkit==0.9", "--format", "cell")
    assert (lock(*cell).status, wheels(), lock(*cell, "--locked").status) == (0, [], 0)
    assert read_lock(Path("cell.cpu.py")).overrides
    assert envforge("build", "cell.cpu.py", "--no-validate").status == 0
    venv = empty_venv()
    (pip,) = Path(sys.prefix).glob("lib/*/site-packages/pip")
    next(venv.glob("lib/*/site-packages")).joinpath("pip").symlink_to(pip)
    kernel = Path("cell.cpu.py").read_text() + ADAPTED
    done = subprocess.run([venv / "bin/python", "-"], input=kernel, capture_output=True, text=True)
    assert done.stdout.endswith("1.5\n"), done.stdout + done.stderr
    assert is_adapted(venv)
