import pytest
import tomli

from envforge.core.errors import InputError
from envforge.targets.colab_lists import PackageList, read_listings, record_image
from support.machines import publish

LISTING = PackageList("Ubuntu 24.04", "3.13.1", {"torch": "2.12.0", "seaborn": "0.13.2", "pandas": "2.2.2"})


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


def test_a_record_holds_what_is_wanted_and_the_platforms_pins(tmp_path):
    path = tmp_path / "2026.11.toml"
    record_image(path, LISTING, ["seaborn"])
    record_image(path, LISTING, ["torch", "absent"])
    assert tomli.loads(path.read_text())["packages"] == {"pandas": "2.2.2", "torch": "2.12.0"}


def test_someone_elses_file_is_kept(tmp_path):
    path = tmp_path / "2026.11.toml"
    path.write_text("mine = true")
    with pytest.raises(InputError, match="not written by envforge"):
        record_image(path, LISTING, [])
    assert path.read_text() == "mine = true"
