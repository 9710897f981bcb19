"""Measured default builds over the written ones."""

import pytest
from packaging.version import Version

from envforge.matrix.load import load_matrix, with_measured

HOPPER = [50, 60, 70, 75, 80, 86, 90]


def measured(version, build, **more):
    builds = with_measured(load_matrix().torch, {"release": [{"versions": [version], "build": build, **more}]})
    return builds.release(Version(version))


def test_agreement_changes_nothing():
    written = load_matrix().torch
    assert with_measured(written, {}) == written
    assert measured("2.6.0", "cu124", architectures=HOPPER, cxx11_abi=False) == written.release(Version("2.6.0"))


def test_a_measurement_overrules_the_default_build_and_keeps_the_others():
    release = measured("2.7.2", "cu121", architectures=[80])
    assert (release.default, release.builds["cu121"], release.builds["cu126"]) == ("cu121", [80], HOPPER)
    assert list(release.builds) == ["cu118", "cu121", "cu126", "cu128"]
    assert release.versions == ["2.7.0", "2.7.1", "2.7.2"]
    assert "2.7.2" in release.evidence


@pytest.mark.parametrize(
    ("version", "build", "abi", "expected"),
    [("2.6.0", "cu124", True, ["cu124", "cu126"]), ("2.7.0", "cu126", False, ["cu118", "cu128"])],
)
def test_the_abi_is_overruled_for_the_default_build_alone(version, build, abi, expected):
    assert measured(version, build, cxx11_abi=abi).cxx11_abi == expected


def test_a_newer_series_is_added_with_only_its_default_build():
    release = measured("9.0.0", "cu150", architectures=[120], cxx11_abi=True, python=">=3.14,<3.19")
    assert release[:4] == (["9.0.0"], ">=3.14,<3.19", "cu150", {"cu150": [120]})
    assert release.cxx11_abi is True
