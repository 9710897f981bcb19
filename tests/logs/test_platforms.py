"""A fix is for the platform that the log is from."""

import re

import pytest

from envforge.core.target import Target
from envforge.logs.causes import explain_log
from envforge.logs.signatures import signatures, vocabulary

WINDOWS = 'File "D:\\env\\Lib\\site-packages\\lib\\a.py", line 1, in f\n'
MAC = 'File "/Users/me/env/lib/python3.12/site-packages/lib/a.py", line 1, in f\n'
LINUX = 'File "/mnt/c/Users/me/env/lib/python3.12/site-packages/lib/a.py", line 1, in f\n'
NO_LIBRARY = "OSError: sndfile library not found"
FOREIGN = {
    "windows": r"LD_\w+|dmesg|ulimit|python3-dev|~/\.cache",
    "macos": r"LD_\w+|dmesg|python3-dev|nvidia-smi|CUDA toolkit|a CUDA build",
    "rocm": r"nvidia-smi|Xid|\bcu1\d\d|CUDA_HOME|CUDA toolkit",
}
# Their phrases come only from Linux's loader, or from NVIDIA's own driver, compiler and libraries.
ONLY_LINUX = {"nvjitlink-shadowed", "nccl-shadowed", "cuda-library-shadowed", "nccl-met-a-bad-gpu"}
ONLY_NVIDIA = {
    "macos": {
        "cudnn-shadowed", "toolkit-mismatch", "gpu-memory-fault", "gpu-busy", "cuda-library-could-not-start",
        "cuda-libraries-do-not-fit", "gpu-unstable",
    },
    "rocm": {"toolkit-mismatch"},
}  # fmt: skip


@pytest.mark.parametrize("platform", FOREIGN)
def test_no_signature_gives_another_platforms_cure(platform):
    exempt = ONLY_LINUX | ONLY_NVIDIA.get(platform, set())
    fixes = {known.id: known.fix_on.get(platform, known.fix) for known in signatures() if known.id not in exempt}
    assert [id for id, fix in fixes.items() if re.search(FOREIGN[platform], fix)] == []


def test_each_platform_of_a_fix_can_be_recognised():
    assert {name for known in signatures() for name in known.fix_on} == set(vocabulary()["platforms"])


@pytest.mark.parametrize(
    ("log", "wanted", "foreign"),
    [
        ("RuntimeError: HIP error: invalid device function", "HSA_OVERRIDE_GFX_VERSION", "cu128"),
        ("RuntimeError: CUDA error: invalid device function", "cu128", "HSA_"),
        ("torch.OutOfMemoryError: HIP out of memory.", "rocm-smi", "nvidia-smi"),
        ("RuntimeError: MPS backend out of memory", "other programs", "nvidia-smi"),
        ("ImportError: DLL load failed while importing _core", "Visual C++", "LD_"),
        ('OSError: [WinError 126] Error loading "torch\\lib\\fbgemm.dll" or one of its', "torch>=2.4.1", "LD_"),
        (WINDOWS + "RuntimeError: cuDNN version incompatibility", "off PATH", "LD_"),
        (MAC + "AssertionError: Torch not compiled with CUDA enabled", "mps", "install"),
        (LINUX + "AssertionError: Torch not compiled with CUDA enabled", "install a CUDA build", "mps"),
        (WINDOWS + "AssertionError: Torch not compiled with CUDA enabled", "pip uninstall torch", "mps"),
        ("OSError: [WinError 1455] The paging file is too small", "enlarge the paging file", "stream"),
        ("TypeError: the MPS framework doesn't support float64", ".float()", "labels"),
        (MAC + NO_LIBRARY, "conda install", "apt-get"),
        (LINUX + NO_LIBRARY, "apt-get", "another way"),
    ],
)
def test_the_log_shows_the_platform(log, wanted, foreign):
    fix = explain_log(log)[0].fix
    assert (wanted in fix, foreign in fix) == (True, False), fix


def test_the_environment_shows_the_platform():
    assert "rocm-smi" in explain_log("OutOfMemoryError", versions={"torch": "2.8.0+rocm6.4"})[0].fix
    mac = Target("local", "mps", "3.12", system="darwin", machine="arm64")
    assert "mps" in explain_log("Torch not compiled with CUDA enabled", versions={}, target=mac)[0].fix


MISSING = "ModuleNotFoundError: No module named '{}'"


@pytest.mark.parametrize(
    ("log", "wanted"),
    [
        (WINDOWS + MISSING.format("triton"), "triton-windows"),
        (MAC + MISSING.format("triton"), "Linux"),
        (MAC + MISSING.format("flash_attn"), "sdpa"),
        (
            MAC + "ImportError: these were not found in your environment: flash_attn. Run `pip install flash_attn`",
            "sdpa",
        ),
        (WINDOWS + MISSING.format("fcntl"), "WSL, or try another release of lib"),
        (MISSING.format("pwd"), "do without pwd"),
        (LINUX + MISSING.format("winreg"), "on Windows"),
    ],
)
def test_what_the_platform_cannot_have_is_not_installed(log, wanted):
    [cause] = explain_log(log)
    assert (wanted in cause.fix, cause.repairs) == (True, ())


@pytest.mark.parametrize("log", [LINUX + MISSING.format("triton"), WINDOWS + MISSING.format("resource_pool")])
def test_what_it_can_have_is_only_missing(log):
    assert explain_log(log)[0].id == "missing-package"
