import pytest

from envforge.core.errors import InputError
from envforge.targets.colab import (
    COLAB_TARGETS,
    PackageList,
    colab_target,
    download_path,
    read_listings,
    recorded_images,
    store_download,
)
from envforge.targets.freeze import read_freeze
from support.machines import publish

LISTING = PackageList("Ubuntu 99.04 LTS", "3.14.2", {"torch": "2.12.0"})


def test_drivers_follow_the_images_date():
    assert colab_target("colab-gpu", "2026.01").driver == "550.54.15"
    assert colab_target("colab-gpu", "2026.04").driver == "580.82.07"
    assert colab_target("colab-tpu").driver is None


@pytest.mark.parametrize("name", COLAB_TARGETS)
def test_recorded_images_agree_with_googles_lists(shared, name):
    folders = sorted(path for path in (shared / "colab").iterdir() if path.is_dir())
    assert {folder.name for folder in folders} <= set(recorded_images(name))
    for folder in folders:
        published = read_freeze(folder / f"pip-freeze.{COLAB_TARGETS[name]}.txt")
        assert colab_target(name, folder.name).preinstalled == published


def test_recorded_images_are_whole():
    gpu, tpu = colab_target("colab-gpu", "2026.08"), colab_target("colab-tpu", "2026.08")
    assert {"nvidia-cudnn-cu12", "nvidia-cublas-cu12", "triton", "mpmath", "aiohttp"} <= gpu.preinstalled.keys()
    assert {"libtpu", "torch-xla", "absl-py"} <= tpu.preinstalled.keys()
    assert "seaborn" in gpu.preinstalled
    assert "pandas" in gpu.platform_pins


def test_a_download_for_an_unknown_distribution_keeps_the_last_known_glibc():
    recorded = colab_target("colab-gpu")
    store_download("colab-gpu", LISTING)
    assert (colab_target("colab-gpu").python, colab_target("colab-gpu").glibc) == ("3.14.2", recorded.glibc)


@pytest.mark.parametrize(
    "spoil",
    [lambda text: text[:20], lambda text: "[]", lambda text: text.replace('"supersedes": "2', '"supersedes": "1')],
)
def test_a_damaged_or_outdated_download_is_ignored(spoil):
    store_download("colab-gpu", LISTING)
    path = download_path("colab-gpu")
    path.write_text(spoil(path.read_text()))
    assert colab_target("colab-gpu").image == recorded_images("colab-gpu")[0]


def test_the_newest_of_a_folder_of_images_is_read(tmp_path):
    publish(tmp_path / "all/2026.11", freeze="torch==2.12.0", kinds=["gpu"])
    publish(tmp_path / "all/2026.09", freeze="torch==2.11.0")
    assert read_listings("all", None) == {
        "colab-gpu": PackageList("Ubuntu 24.04.3 LTS", "3.13.20", {"torch": "2.12.0"})
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": []}, "no Colab package list"),
        ({"freeze": "absl-py==1.0"}, "no torch"),
        ({"system": ""}, "name an OS"),
    ],
)
def test_incomplete_copies_are_refused(tmp_path, options, message):
    publish(tmp_path / "copy", **options)
    with pytest.raises(InputError, match=message):
        read_listings("copy", None)
