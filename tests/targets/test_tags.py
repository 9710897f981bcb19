from dataclasses import replace

import pytest
from packaging.markers import Marker, default_environment
from packaging.specifiers import SpecifierSet
from packaging.tags import sys_tags

from envforge.core.target import Target
from envforge.targets.detect import detect_local
from envforge.targets.tags import marker_environment, python_version, wheel_tags

LINUX = Target("box", "cpu", "3.13", glibc="2.35")


def test_local_agrees_with_packaging():
    local = detect_local()
    assert marker_environment(local) == default_environment()
    assert set(wheel_tags(local)) == set(map(str, sys_tags()))


def test_no_marker_comes_from_the_host():
    environment = marker_environment(LINUX)
    assert environment.keys() == default_environment().keys()
    assert environment["platform_release"] == environment["platform_version"] == ""
    assert not Marker("sys_platform == 'darwin' and platform_release >= '20.0'").evaluate(environment)


def test_a_minor_version_is_an_up_to_date_one():
    assert python_version(LINUX) in SpecifierSet(">=3.13.2,!=3.13.4,<3.14")
    assert str(python_version(replace(LINUX, python="3.13.1"))) == "3.13.1"


def test_ranks():
    best_first = [
        "cp313-cp313-manylinux_2_35_x86_64",
        "cp313-cp313-manylinux_2_17_x86_64",
        "cp313-cp313-manylinux2014_x86_64",
        "cp313-cp313-manylinux1_x86_64",
        "cp313-cp313-linux_x86_64",
        "cp39-abi3-manylinux_2_28_x86_64",
        "py3-none-manylinux2010_x86_64",
        "py3-none-any",
    ]
    assert sorted(best_first, key=wheel_tags(LINUX).__getitem__) == best_first


@pytest.mark.parametrize(
    ("changes", "fits", "does_not"),
    [
        ({"glibc": "2.31"}, "cp313-cp313-manylinux_2_31_x86_64", "cp313-cp313-manylinux_2_32_x86_64"),
        ({}, "cp313-abi3-linux_x86_64", "cp313-cp313t-linux_x86_64"),
        ({"python": "3.7"}, "cp37-cp37m-manylinux1_x86_64", "cp38-abi3-manylinux1_x86_64"),
        ({"machine": "arm64"}, "cp313-cp313-manylinux2014_aarch64", "cp313-cp313-manylinux2014_x86_64"),
        (
            {"system": "darwin", "machine": "aarch64", "os": "macOS 13.6"},
            "cp313-none-macosx_11_0_arm64",
            "cp313-none-macosx_14_0_arm64",
        ),
        ({"system": "win32"}, "cp313-cp313-win_amd64", "cp313-cp313-win32"),
    ],
)
def test_other_machines(changes, fits, does_not):
    tags = wheel_tags(replace(LINUX, **changes))
    assert fits in tags
    assert does_not not in tags


def test_windows_markers():
    marker = Marker("os_name == 'nt' and platform_system == 'Windows' and platform_machine == 'AMD64'")
    assert marker.evaluate(marker_environment(replace(LINUX, system="win32")))
