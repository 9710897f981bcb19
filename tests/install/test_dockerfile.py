import dataclasses
import re
import shutil
import subprocess

import pytest

from envforge.core.distributions import DistFile
from envforge.core.errors import Refusal
from envforge.core.lock import Lock, LockedPackage
from envforge.core.target import Gpu, Target
from envforge.install.dockerfile import render_context

GPU = Target("box", "gpu", "3.12.4", glibc="2.35", gpus=(Gpu("A100", (8, 0)), Gpu("L4", (8, 9))))


def package(name, version="1.0", **fields):
    return LockedPackage(name, version, **{"files": (DistFile("", "", "a" * 64),), **fields})


def lock_of(*packages, torch="2.9.0", **facts):
    return Lock(dataclasses.replace(GPU, **facts), (package("torch", torch), *packages), "2026-01-01")


def dockerfile(lock, **options):
    return render_context(lock, **options)["Dockerfile"].decode()


@pytest.mark.parametrize(("glibc", "debian"), [(None, "bookworm"), ("2.36", "bookworm"), ("2.39", "trixie")])
def test_the_base_has_the_locks_python_and_at_least_its_glibc(glibc, debian):
    assert f"python:3.12-slim-{debian} AS" in dockerfile(lock_of(glibc=glibc))


@pytest.mark.parametrize("facts", [{"glibc": "2.43"}, {"python": "3.8", "glibc": "2.39"}, {"system": "darwin"}])
def test_a_target_that_no_base_fits_is_refused(facts):
    with pytest.raises(Refusal):
        dockerfile(lock_of(**facts))


@pytest.mark.parametrize("base", ["mine", "host.example:5000/a/b_c:1.0-X", f"python:3.12@sha256:{'0' * 64}"])
def test_any_reference_can_be_the_base(base):
    assert f"\nFROM {base} AS" in dockerfile(lock_of(glibc="2.43"), base_image=base)


def test_another_package_changes_nothing_up_to_torchs_layer():
    before = render_context(lock_of(package("triton", via=("torch",))))
    added = [package("peft"), package("torchvision"), package("old", from_source=True)]
    after = render_context(lock_of(package("triton", via=("peft", "torch")), *added))
    assert b"triton==1.0" in before["layer-torch.txt"]
    assert before["layer-torch.txt"] == after["layer-torch.txt"]
    assert len({files["Dockerfile"].partition(b"-r layer-torch.txt")[0] for files in (before, after)}) == 1


def test_system_packages_and_variables_follow_the_lock():
    assert not re.search("gcc|libpython|nvidia/cuda|AS compile|PJRT", dockerfile(lock_of()))
    assert re.search("(?s) gcc .*NVIDIA_VISIBLE_DEVICES=all", dockerfile(lock_of(package("triton"))))
    assert re.search("(?s) libpython\n.*PJRT_DEVICE=TPU", dockerfile(lock_of(package("torch-xla"), accelerator="tpu")))


def test_only_a_cuda_extension_gets_the_toolkit_of_torchs_build():
    assert "nvidia/cuda" not in dockerfile(lock_of(package("old", from_source=True), package("flash-attn")))
    text = dockerfile(lock_of(package("flash-attn", from_source=True)))
    assert re.search(r'(?s)nvidia/cuda:12\.8\.1-devel.*ARCH_LIST="8.0;8.9".*--no-build-isolation', text)
    with pytest.raises(Refusal, match="compiles with CUDA"):
        dockerfile(lock_of(package("flash-attn", from_source=True), torch="2.9.0+cpu"))


@pytest.mark.parametrize(
    ("torch", "debian", "compiler"),
    [("2.0.1", "bookworm", " 11"), ("2.6.0", "bookworm", ""), ("2.9.0", "bookworm", ""), ("2.11.0", "trixie", "")],
)
def test_the_base_and_its_compiler_suit_nvcc(torch, debian, compiler):
    text = dockerfile(lock_of(package("flash-attn", from_source=True), torch=torch, glibc="2.39"))
    assert f"-slim-{debian} AS" in text
    assert f"sh cuda.sh{compiler}\n" in text
    assert 'FLASH_ATTN_CUDA_ARCHS="80"' in text


def test_what_compiles_at_run_time_keeps_its_compilers_and_libraries_are_added():
    def last_image(*packages, **facts):
        return re.sub(r"(?s)FROM wheels AS compile.*?\nFROM", "FROM", dockerfile(lock_of(*packages, **facts)))

    assert "--from=cuda" not in last_image(package("flash-attn", from_source=True))
    assert "--from=cuda" in last_image(package("deepspeed", from_source=True))
    on_cpu = last_image(package("deepspeed"), package("torchcodec"), package("opencv-python"), accelerator="cpu")
    assert "cuda" not in on_cpu
    assert {"g++", "ffmpeg", "libgl1"} <= set(on_cpu.split())


@pytest.mark.parametrize("url", ["git+ssh://git@host.example/a@abc", "git+file:///a@abc", "file:///a"])
def test_a_source_that_the_build_cannot_reach_is_refused(url):
    with pytest.raises(Refusal, match="mine comes from"):
        dockerfile(lock_of(package("mine", url=url, files=(), from_source=True)))


def test_the_training_step_can_be_left_out():
    assert "\nRUN python /opt/envforge/probe.py" in dockerfile(lock_of())
    assert "\nRUN python /opt/envforge/probe.py" not in dockerfile(lock_of(), probe_options=None)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shellcheck_finds_nothing():
    from_git = package("mine", url="git+https://host.example/a@abc", files=())
    files = render_context(lock_of(package("flash-attn", from_source=True), from_git, accelerator="tpu"))
    steps = re.findall(r"(?m)^RUN (?:--mount\S+ +)*(.*)", files["Dockerfile"].decode().replace("\\\n", ""))
    assert len(steps) == 8
    for script in ("\n".join(steps).encode(), files["prepare.sh"], files["cuda.sh"]):
        subprocess.run(["shellcheck", "--shell=sh", "-"], input=script, check=True)
