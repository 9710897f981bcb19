"""Stand-ins for what target detection and the Colab importer read."""

import os
import subprocess
import sys
from pathlib import Path

from envforge.runtime import hardware
from envforge.targets import detect

T4 = "0, GPU-aaaa-1111, Tesla T4, 580.82.07, 7.5"
V100 = "1, GPU-bbbb-2222, Tesla V100-SXM2-16GB, 580.82.07, 7.0"


class Machine:
    """A machine with no accelerator, outside Colab, until a test adds something."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self.monkeypatch = monkeypatch
        (root / "bin").mkdir(parents=True)
        monkeypatch.setenv("PATH", str(root / "bin"))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("COLAB_RELEASE_TAG", raising=False)
        monkeypatch.delenv("KAGGLE_KERNEL_RUN_TYPE", raising=False)
        monkeypatch.setattr(hardware, "PCI_DEVICES", root / "sys/bus/pci/devices")
        monkeypatch.setattr(detect, "AMD_NODES", root / "kfd")

    def program(self, name, script):
        path = self.root / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def gpus(self, *rows):
        self.program("nvidia-smi", "\n".join(f"echo '{row}'" for row in rows))

    def pci_device(self, vendor, device, kind="0x120000"):
        folder = self.root / "sys/bus/pci/devices" / f"0000:00:{device}"
        folder.mkdir(parents=True)
        (folder / "vendor").write_text(f"{vendor}\n")
        (folder / "device").write_text(f"{device}\n")
        (folder / "class").write_text(f"{kind}\n")

    def colab(self, **packages):
        self.monkeypatch.setenv("COLAB_RELEASE_TAG", "release-colab_20261027")
        install(self.root / "site", google_colab="1.0.0", **packages)
        self.monkeypatch.syspath_prepend(self.root / "site")


def install(site, **packages):
    for name, version in packages.items():
        folder = site / f"{name}-{version}.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def make_venv(folder):
    """Returns its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", os.fspath(folder)], check=True)
    return next(Path(folder).glob("lib/python*/site-packages"))


def published_files(freeze="torch==2.12.0+cu130\nseaborn==0.13.2\n", system="Ubuntu 24.04.3 LTS", kinds=("gpu", "tpu")):
    """File name -> text, laid out as googlecolab/backend-info is."""
    return {
        file: text
        for kind in kinds
        for file, text in {
            f"pip-freeze.{kind}.txt": f"# generated\n{freeze}",
            f"os-info-{kind}.txt": f"# generated\n{system}\nPython 3.13.20\nR version 4.6.1\n",
        }.items()
    }


def publish(folder, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in published_files(**options).items():
        (folder / name).write_text(text)
    return folder
