"""The pairing of each CUDA toolkit with a base's compiler, against NVIDIA's own headers."""

import re
import zipfile

import pytest

from envforge.analysis.releases import representative
from envforge.core.distributions import IndexSettings
from envforge.core.reporting import Reporter
from envforge.index.client import Index
from envforge.install.base_images import image_data

pytestmark = pytest.mark.real
PACKAGES = {"11": "nvidia-cuda-nvcc-cu11", "12": "nvidia-cuda-nvcc-cu12", "13": "nvidia-cuda-crt"}


@pytest.mark.parametrize("toolkit", image_data()["cuda"]["releases"].values(), ids=lambda toolkit: toolkit["tag"])
def test_the_newest_gcc_is_the_one_that_the_toolkit_accepts(toolkit):
    major, minor, _ = toolkit["tag"].split(".")
    with Index(IndexSettings(), Reporter()) as index:
        releases = index.releases(PACKAGES[major])
        version = next(each for each in releases if each.release[:2] == (int(major), int(minor)))
        with index.open(representative(releases[version])) as content, zipfile.ZipFile(content) as wheel:
            header = wheel.read(next(name for name in wheel.namelist() if name.endswith("crt/host_config.h")))
    assert int(re.search(rb"#if __GNUC__ > (\d+)", header)[1]) == toolkit["gcc"]
