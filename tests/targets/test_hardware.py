import pytest

from envforge.core.data import read_compat
from envforge.core.errors import InputError
from envforge.core.target import Gpu
from envforge.targets.hardware import glibc_of, last_driver_branch, parse_gpu, parse_gpus


@pytest.mark.parametrize(
    ("spelling", "name", "capability"),
    [
        ("t4", "T4", (7, 5)),
        ("Tesla T4", "T4", (7, 5)),
        ("nvidia-tesla-v100", "V100", (7, 0)),
        ("A100-SXM4-40GB", "A100", (8, 0)),
        ("nvidia-a100-80gb", "A100", (8, 0)),
        ("NVIDIA H100 80GB HBM3", "H100", (9, 0)),
        ("NVIDIA A10G", "A10G", (8, 6)),
        ("l40s", "L40S", (8, 9)),
        ("G4", "RTX PRO 6000", (12, 0)),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000", (12, 0)),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", (8, 9)),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070", (8, 9)),
        ("rtx3080ti", "RTX 3080", (8, 6)),
        ("A6000", "RTX A6000", (8, 6)),
        ("8.6", "sm_86", (8, 6)),
        ("sm_120", "sm_120", (12, 0)),
        ("SM_90a", "sm_90", (9, 0)),
        ("Future Card (14.2)", "Future Card", (14, 2)),
    ],
)
def test_spellings(spelling, name, capability):
    assert parse_gpu(spelling) == Gpu(name, capability)


@pytest.mark.parametrize("spelling", ["", "T400", "A1000", "T4,V100", "86", "0.0", "Quadro RTX 6000", "a\nb (8.6)"])
def test_a_near_name_is_never_taken_for_a_known_gpu(spelling):
    with pytest.raises(InputError, match="unknown GPU"):
        parse_gpu(spelling)


def test_order_and_repeats_do_not_matter():
    assert parse_gpus(["L4", "t4", "Tesla T4"]) == parse_gpus(["T4", "L4"])


def test_every_recorded_gpu_is_found_sourced_and_agrees_with_its_architecture():
    hardware = read_compat("hardware.toml")
    for name, entry in hardware["gpus"].items():
        gpu = parse_gpu(name)
        assert gpu.name == name
        assert entry["source"] in hardware["sources"]
        assert str(last_driver_branch(gpu)) == str(entry.get("last-driver"))


@pytest.mark.parametrize(
    ("system", "glibc"), [("Ubuntu 22.04.5 LTS", "2.35"), ("Debian GNU/Linux 11", "2.31"), ("Debian 110", None)]
)
def test_glibc(system, glibc):
    assert glibc_of(system) == glibc
