import datetime
from dataclasses import replace

import pytest

from envforge.targets.builtin import TARGET_NAMES, builtin_target, image_owner, on_other_images
from envforge.targets.colab import PackageList, recorded_images, store_download
from envforge.targets.hardware import parse_gpus


@pytest.mark.parametrize("name", TARGET_NAMES)
def test_every_listed_target_loads_under_its_own_name(name):
    assert builtin_target(name).name == name


def test_a_recorded_list_is_dated_and_both_it_and_a_download_are_whole():
    recorded = builtin_target("colab-gpu", "2026.07")
    assert (recorded.preinstalled_date, recorded.preinstalled_is_partial) == (datetime.date(2026, 7, 1), False)
    store_download("colab-gpu", PackageList("Ubuntu 24.04", "3.13.1", {"torch": "2.12.0"}))
    latest = builtin_target("colab-gpu")
    assert latest.preinstalled_date > recorded.preinstalled_date
    assert not latest.preinstalled_is_partial


def test_other_images_keep_the_gpus_and_leave_out_a_download():
    store_download("colab-gpu", PackageList("Ubuntu 24.04", "3.13.1", {"torch": "2.12.0"}))
    newest, *older = recorded_images("colab-gpu")
    target = replace(builtin_target("colab-gpu", newest), gpus=parse_gpus(["L4"]))
    assert [(other.image, other.gpus) for other in on_other_images(target)] == [(each, target.gpus) for each in older]
    assert on_other_images(builtin_target("gcp-vm")) == []


@pytest.mark.parametrize(
    ("base", "changes", "owner"),
    [
        ("colab-gpu", {}, "colab-gpu"),
        ("colab-tpu", {}, "colab-tpu"),
        ("colab-gpu", {"accelerator": "cpu"}, None),
        ("colab-gpu", {"overlay": False}, None),
        ("gcp-vm", {"accelerator": "cpu"}, "gcp-vm"),
        ("gcp-vm", {"image": "my-own"}, None),
        ("cpu", {}, None),
    ],
)
def test_a_renamed_target_is_traced_to_its_base_by_its_image(base, changes, owner):
    assert image_owner(replace(builtin_target(base), name="box", **changes)) == owner
