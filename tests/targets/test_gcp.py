import pytest

from envforge.core.errors import InputError
from envforge.targets.gcp import gcp_images, gcp_target

OLD = "pytorch-1-13-cu113-debian-11-py310"


def test_the_default():
    target = gcp_target()
    assert (target.python, target.glibc, target.driver, target.overlay) == ("3.12", "2.39", "580", False)
    assert [gpu.name for gpu in target.gpus] == ["T4"]


def test_every_family_names_itself_and_has_a_glibc():
    for family in gcp_images():
        assert gcp_target(family).image == family
        assert gcp_target(family).glibc


@pytest.mark.parametrize(
    ("spelling", "family"),
    [
        ("pytorch-1-13", OLD),
        ("pytorch-1.13", OLD),
        ("pytorch-1-13-cu113", OLD),
        ("pytorch-1-13-gpu", OLD),
        ("pytorch-1-13-gpu-debian-11-py310", OLD),
        ("pytorch-1-13-cu113-debian-10", "pytorch-1-13-cu113-debian-10-py37"),
        ("pytorch-2-0-gpu", "pytorch-2-0-cu118-debian-11-py310"),
        ("pytorch-2-9-cu129-ubuntu-22", "pytorch-2-9-cu129-ubuntu-2204-nvidia-580"),
        ("projects/deeplearning-platform-release/global/images/family/common-cu118", "common-cu118-debian-11-py310"),
        ("pytorch-latest-gpu", "pytorch-2-9-cu129-ubuntu-2404-nvidia-580"),
    ],
)
def test_spellings(spelling, family):
    assert gcp_target(spelling).image == family


@pytest.mark.parametrize("spelling", ["pytorch-2", "common", "pytorch-1-11", "pytorch-2-10", "pytorch-2-0-cu121", ""])
def test_ambiguous_and_unknown_families(spelling):
    with pytest.raises(InputError, match="image famil"):
        gcp_target(spelling)


def test_the_old_image_has_torch_xla():
    assert gcp_target(OLD).preinstalled["torch-xla"] == "1.13"
