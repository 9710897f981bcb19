import os
import subprocess
import sys

import pytest

from envforge.core.distributions import BuildNeeded, UnusableFile
from envforge.core.errors import DiskError, NetworkError
from envforge.core.target import Target
from envforge.index.build_needs import built_elsewhere
from support.wheels import make_sdist, make_wheel, metadata_text, source_tree

NEEDS_TOOL = '[build-system]\nrequires = ["tool"]\nbuild-backend = "tool"\nbackend-path = []\n'
OUTSIDE_BACKEND = '[build-system]\nrequires = []\nbuild-backend = "tool"\nbackend-path = [".."]\n'
TOOL = {"tool.py": source_tree("demo", "1.0", requires=["six"])["backend.py"]}


@pytest.fixture
def publish(server):
    return lambda tree: server.add_file("demo", *make_sdist("demo", "1.0", dynamic=True, tree=tree))


def test_static_pkg_info_needs_no_build(server, client):
    server.add("demo", "1.0", requires=["six"], sdist=True)
    assert client().read().requires == ("six",)


def test_static_pyproject_needs_no_build(publish, client):
    project = '[project]\nname = "demo"\ndynamic = ["version"]\ndependencies = ["six"]\n'
    publish({"pyproject.toml": project + "optional-dependencies.A_b = [\"attrs; os_name == 'posix'\"]\n"})
    assert client().read().requires == ("six", 'attrs ; (os_name == "posix") and extra == "a-b"')


def test_a_dynamic_field_needs_a_build(publish, client):
    publish({"PKG-INFO": metadata_text("demo", "1.0") + "Dynamic: Requires-Dist\n"})
    with pytest.raises(BuildNeeded):
        client().read()


def test_a_build_happens_once_and_only_when_allowed(server, client):
    server.add("demo", "1.0", requires=["six"], sdist="dynamic")
    assert client().read(build=True).requires == client(offline=True).read(build=True).requires == ("six",)
    with pytest.raises(BuildNeeded):
        client().read()


def test_a_build_sees_its_requirements_and_neither_our_packages_nor_the_login(server, publish, client, monkeypatch):
    server.auth = ("me", "s3cret")
    monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("://", "://me:s3cret@"))
    checks = "import importlib.util as u, os\nassert not u.find_spec('httpx') and 's3cret' not in str(os.environ)\n"
    server.add("tool", "1.0", files={"tool.py": checks + TOOL["tool.py"]})
    publish({"pyproject.toml": NEEDS_TOOL})
    assert client().read(build=True).requires == ("six",)


def test_build_code_gets_switches_and_compiler_settings_but_no_token(server, publish, client, monkeypatch):
    server.auth = ("me", "s3cret")
    monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("://", "://me:s3cret@"))
    passed = {"FORCE_CUDA": "1", "CUDA_HOME": "/cuda", "NO_PROXY": "127.0.0.1"}
    for name, value in {**passed, "HF_TOKEN": "s3cret", "ANY_NAME": "s3cret"}.items():
        monkeypatch.setenv(name, value)
    checks = f"import os\nassert 's3cret' not in str(os.environ) and {passed}.items() <= os.environ.items()\n"
    # The build requirement is itself a source package, which uv builds.
    files = {"tool.py": checks + TOOL["tool.py"]}
    backend = checks + source_tree("tool", "1.0", files=files)["backend.py"]
    server.add_file("tool", *make_sdist("tool", "1.0", tree={"backend.py": backend}))
    publish({"pyproject.toml": NEEDS_TOOL})
    assert client().read(build=True).requires == ("six",)


def test_a_build_finds_a_relative_find_links_folder(publish, client, tmp_path):
    filename, data = make_wheel("tool", "1.0", files=TOOL)
    (tmp_path / "my, wheels").mkdir()
    (tmp_path / "my, wheels" / filename).write_bytes(data)
    publish({"pyproject.toml": NEEDS_TOOL})
    assert client(find_links=("my, wheels",)).read(build=True).requires == ("six",)


@pytest.mark.parametrize("fault", [401, 403, 503, "login"])
def test_a_fault_during_a_build_is_not_the_packages(server, publish, client, monkeypatch, fault):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    server.add("tool", "1.0", files=TOOL)
    publish({"pyproject.toml": NEEDS_TOOL})
    server.fail("tool", fault)
    with pytest.raises(NetworkError):
        client().read(build=True)


@pytest.mark.parametrize(
    ("tree", "error", "reason"),
    [
        ({"pyproject.toml": NEEDS_TOOL}, UnusableFile, "build requirements cannot be installed"),
        ({"backend.py": "raise SystemExit('needs nvcc')"}, UnusableFile, "needs nvcc"),
        ({"backend.py": "raise OSError(28, 'No space left on device')"}, DiskError, "No space left"),
        ({"backend.py": "import absent"}, UnusableFile, "No module named 'absent'"),
        ({"backend.py": "raise SystemExit(0)"}, UnusableFile, "building its metadata failed"),
        ({"pyproject.toml": OUTSIDE_BACKEND}, UnusableFile, "inside source tree"),
        ({"pyproject.toml": "[oops"}, UnusableFile, "pyproject.toml is invalid"),
        ({"../outside.py": ""}, UnusableFile, "outside its own folder"),
        ({"PKG-INFO": 17 << 20}, UnusableFile, "larger than 16 MiB"),
    ],
)
def test_a_failed_build_says_why(publish, client, tree, error, reason):
    publish({path: b" " * text if isinstance(text, int) else text for path, text in tree.items()})
    with pytest.raises(error, match=reason):
        client().read(build=True)


def test_a_backends_warnings_are_not_ours(publish, client):
    publish({"backend.py": "import warnings; warnings.warn('old')\n" + TOOL["tool.py"]})
    assert client().read(build=True).requires == ("six",)


@pytest.mark.timeout(60)
def test_what_a_build_starts_ends_with_it(publish, client, tmp_path):
    os.mkfifo(tmp_path / "alive")
    start = f"import subprocess; subprocess.Popen(['sleep', '100'], stdout=open({str(tmp_path / 'alive')!r}, 'w'))\n"
    publish({"backend.py": start + TOOL["tool.py"]})
    with open(os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)) as alive:
        assert client().read(build=True).requires == ("six",)
        os.set_blocking(alive.fileno(), True)
        assert alive.read() == ""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home folder with logins, and a compiler's settings beside one of them."""
    for name in (".netrc", ".ssh/id_rsa", ".cache/huggingface/token", ".cache/cuda/version"):
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).write_text("12.8" if "cuda" in name else "# s3cret")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home/.cache/cuda"))
    return tmp_path / "home"


def test_build_code_gets_an_empty_home_also_without_namespaces(publish, client, home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))  # which has no unshare
    publish({"backend.py": "import os\nassert not os.listdir(os.path.expanduser('~'))\n" + TOOL["tool.py"]})
    assert client().read(build=True).requires == ("six",)


def test_build_code_cannot_read_the_logins_of_the_real_home(server, publish, client, home):
    if subprocess.call(["sh", "-c", "unshare -rm true"], stderr=subprocess.DEVNULL):
        pytest.skip("needs mount namespaces")
    checks = f"import pathlib\nfiles = pathlib.Path({str(home)!r}).rglob('*')\n"
    checks += "assert [path.read_text() for path in files if path.is_file()] == ['12.8']\n"
    # The build requirement is itself a source package, which uv builds.
    backend = checks + source_tree("tool", "1.0", files={"tool.py": checks + TOOL["tool.py"]})["backend.py"]
    server.add_file("tool", *make_sdist("tool", "1.0", tree={"backend.py": backend}))
    publish({"pyproject.toml": NEEDS_TOOL})
    assert client().read(build=True).requires == ("six",)


STAND_IN_SETUPTOOLS = {
    "setuptools/__init__.py": "def Extension(name, sources): return name",
    "setuptools/command/build_ext.py": "class build_ext: pass",
}
USES_TORCH = """
import torch
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension
assert [int(part) for part in torch.__version__.split(".")[:2]] >= [1, 4]
assert not (torch.cuda.is_available() or CUDA_HOME or torch.version.hip)
assert CppExtension("demo._C", ["a.cpp"], extra_compile_args={}) and BuildExtension.with_options(use_ninja=False)
"""


def test_a_build_that_imports_torch_names_its_dependencies_before_a_torch_is_chosen(server, publish, client):
    server.add("setuptools", "80", files=STAND_IN_SETUPTOOLS)
    publish({"backend.py": USES_TORCH + TOOL["tool.py"]})
    metadata = client().read(build=True)
    assert metadata.requires == ("six",)
    (finding,) = built_elsewhere([metadata], Target("cpu", "cpu", python=metadata.python))
    assert "without the locked torch" in finding.message


def test_a_dependency_on_the_version_of_the_absent_torch_is_refused(server, publish, client):
    server.add("setuptools", "80", files=STAND_IN_SETUPTOOLS)
    backend = """
import os, torch
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(folder + "/demo-1.0.dist-info")
    with open(folder + "/demo-1.0.dist-info/METADATA", "w") as file:
        file.write("Name: demo\\nVersion: 1.0\\nRequires-Dist: torch==" + torch.__version__)
    return "demo-1.0.dist-info"
"""
    publish({"backend.py": backend})
    with pytest.raises(UnusableFile, match="come from the installed torch"):
        client().read(build=True)


def test_an_answer_from_another_python_or_system_is_reported(server, client):
    server.add("demo", "1.0", sdist="dynamic")
    metadata = client().read(build=True)
    assert client(offline=True).read(build=True) == metadata
    here = {"python": metadata.python, "system": sys.platform, "machine": os.uname().machine}
    for change, count in (({}, 0), ({"python": "3.99"}, 1), ({"system": "win32"}, 1)):
        assert len(list(built_elsewhere([metadata], Target("cpu", "cpu", **here | change)))) == count
