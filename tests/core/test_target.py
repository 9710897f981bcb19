import datetime
import pickle
from dataclasses import replace

import pytest

from envforge.core.target import Target

IMAGE = Target(
    "colab-gpu",
    "gpu",
    "3.12",
    preinstalled={"torch": "2.9.0"},
    preinstalled_note="an image",
    preinstalled_date=datetime.date(2026, 1, 1),
    preinstalled_is_partial=True,
    platform_pins=("pandas",),
)


def test_a_target_does_not_share_the_list_that_it_was_given():
    packages = {"torch": "2.9.0"}
    target = replace(IMAGE, preinstalled=packages)
    packages.clear()
    assert target.preinstalled == {"torch": "2.9.0"}


def test_a_pickled_target_is_equal_and_still_read_only():
    twin = pickle.loads(pickle.dumps(IMAGE))
    assert (twin, hash(twin), twin.platform, twin.backend) == (IMAGE, hash(IMAGE), IMAGE.platform, IMAGE.backend)
    with pytest.raises(TypeError):
        twin.preinstalled["torch"] = "1.0"


@pytest.mark.parametrize(
    ("name", "platform"), [("colab-tpu", "colab"), ("gcp-vm", "gcp"), ("local", "local"), ("colab-mine", "generic")]
)
def test_the_name_decides_the_platform(name, platform):
    assert Target(name, "cpu", "3.12").platform.name == platform


@pytest.mark.parametrize(
    ("accelerator", "device", "uses_cuda", "packages"),
    [("gpu", "cuda", True, ()), ("tpu", "xla", False, ("torch-xla", "libtpu")), ("cpu", "cpu", False, ())],
)
def test_the_accelerator_decides_the_backend(accelerator, device, uses_cuda, packages):
    backend = replace(IMAGE, accelerator=accelerator).backend
    assert (backend.device, backend.uses_cuda, backend.packages) == (device, uses_cuda, packages)


def test_a_live_runtime_looks_like_colab_though_its_platform_is_this_machine():
    assert replace(IMAGE, name="local").looks_like_colab
    assert not replace(IMAGE, name="local", platform_pins=()).looks_like_colab


def test_what_is_known_of_a_list_goes_with_it():
    other = IMAGE.with_preinstalled({"numpy": "2.0"}, "a file")
    assert (other.preinstalled_date, other.preinstalled_is_partial) == (None, False)
    assert other.with_preinstalled_of(IMAGE) == IMAGE
