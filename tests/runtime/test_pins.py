import itertools

import pytest
from packaging.version import Version

from envforge.runtime.pins import installed_versions, meets, shadowed, version_key


def test_versions_compare_as_packaging_compares_them():
    versions = "1 1.0 1.0.0 v1.0 10 1.10 1.1 1.01 1.0.1 1.0.10 0.0 0 1!1.0 1.1.0 1.0-1 1.0.post1 1.0.post 1.0.post0 "
    versions += "1.0a1 1.0.0-alpha.1 1.0b1 1.0c1 1.0RC1 1.0.dev0 1.0dev 1.0+cpu 1.0+cu128 1.0.0+CPU 1.00 100.0"
    for one, other in itertools.combinations(versions.split(), 2):
        assert (version_key(one) == version_key(other)) == (Version(one) == Version(other)), (one, other)


@pytest.mark.parametrize(
    ("found", "pin", "expected"),
    [
        ("2.11.0+cu128", "2.11", True),
        ("2.11.0+cu128", "2.11.0+cpu", False),
        ("2.11.0", "2.11.0+cpu", False),
        ("1.0-RC1", "1.0.0rc1", True),
        ("1.0.post1", "1.0", False),
        (None, "1.0", False),
    ],
)
def test_a_version_meets_a_pin_as_for_an_installer(found, pin, expected):
    assert meets(found, pin) == expected


def test_a_change_that_did_not_take_is_shadowed():
    before = {"stray": "1", "gone": "1", "torch": "2.9.0+cpu", "reinstalled": "1.0", "moved": "1"}
    after = {"stray": "1", "torch": "2.9.0+cpu", "reinstalled": "1.0", "moved": "2"}
    install = {"torch": "2.9.0", "reinstalled": "1.0.0", "moved": "2", "absent": "1"}
    assert shadowed(install, ["stray", "gone"], before, after) == ["stray", "torch", "absent"]


def test_what_an_interrupted_pip_leaves_behind_is_not_installed(tmp_path):
    for folder, version in {"~orch-1.0.dist-info": "1.0", "torch-2.0.dist-info": "2.0"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "METADATA").write_bytes(f"Name: Torch\nVersion: {version}\n\n\xff".encode("latin-1"))
    (tmp_path / "empty-1.0.dist-info").mkdir()
    assert installed_versions([str(tmp_path)]) == {"torch": "2.0"}
