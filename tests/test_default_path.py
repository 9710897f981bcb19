"""The path of a real user: separate processes, a new home folder, one Python, and none of the other tests' switches."""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import envforge
from support.fake_stack import THIS_PYTHON
from support.index_server import LoopbackIndex
from support.machines import published_files
from support.stack import IMAGE
from support.torch_index import TorchIndex


def test_lock_build_and_validate_with_only_the_mirrors_set(stack, tmp_path):
    home, project = tmp_path / "home", tmp_path / "project"
    for folder in (home / ".config/pip", home / "bin", project):
        folder.mkdir(parents=True)
    (home / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    (home / ".config/pip/pip.conf").write_text(f"[global]\nindex-url = {stack.url}\n")
    (project / "requirements.txt").write_text("torch\nrequests\n")
    for name, text in published_files("".join(f"{name}=={version}\n" for name, version in IMAGE.items())).items():
        stack.static[f"/lists/{name}"] = text.encode()

    with TorchIndex() as pytorch, LoopbackIndex() as outside:
        pytorch.add("cpu", "torch", "2.16.0+cpu", "filelock")
        pytorch.files.fail("", 403)  # as behind many firewalls
        variables = {
            "HOME": str(home),
            "PATH": str(home / "bin"),
            "ENVFORGE_TORCH_INDEX": pytorch.url,
            "ENVFORGE_EXTENSION_INDEX": f"{stack.origin}/extensions",
            "ENVFORGE_COLAB_LISTS": f"{stack.origin}/lists",
            # A request for any other host ends here.
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), outside.origin),
            "NO_PROXY": "127.0.0.1",
        }

        def run(*arguments):
            command = [sys.executable, "-m", "envforge", *arguments, "--json"]
            done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return json.loads(done.stdout)

        locked = run("lock", "-t", "cpu", "--python", THIS_PYTHON)
        reports = [run("build"), run("validate", "--env", ".venv-cpu")]
        for_colab = run("lock", "-t", "colab-gpu")
        assert not outside._connections

    versions = {package["name"]: package["version"] for package in locked["packages"]}
    assert versions == {"torch": "2.16.0+cpu", "filelock": "3.1", "numpy": "2.3.0", "requests": "2.33.0"}
    assert list(project.glob(".venv-cpu/lib/*/site-packages/torch-2.16.0+cpu.dist-info"))
    for report in reports:
        assert {stage["name"]: stage["status"] for stage in report["stages"]}["train"] == "passed"
    assert {package["name"]: package["version"] for package in for_colab["packages"]}["torch"] == "2.11.0"
    assert list(home.glob("**/envforge/*")), "the cache is in its usual place"


def test_every_module_imports():
    """Most are imported only when needed, so a name that a dependency's old release lacks would show late."""
    for module in pkgutil.iter_modules(envforge.__path__):
        if module.ispkg and module.name != "runtime":  # which runs beside the user's packages
            folder = Path(envforge.__path__[0], module.name)
            for inner in pkgutil.walk_packages([str(folder)], f"envforge.{module.name}."):
                importlib.import_module(inner.name)
