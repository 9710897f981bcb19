import dataclasses
from pathlib import Path

import pytest

from envforge.core.distributions import DistFile
from envforge.core.errors import InputError
from envforge.core.lock import Lock, LockedPackage
from envforge.core.target import Gpu, Target
from envforge.formats.lock_file import is_lock, read_lock, render_lock

FORMATS = pytest.mark.parametrize("kind", ["requirements", "pylock"])


def wheel(name, version):
    filename = f"{name}-{version}-py3-none-any.whl"
    return DistFile(filename, f"https://index.example/{filename.replace('+', '%2B')}", "a" * 64)


def example():
    folder = Path.cwd()
    variant = wheel("torch", "2.9.0+cu126")
    packages = (
        LockedPackage("kept", "1.0", (wheel("kept", "1.0"),), via=("torch", "a.txt"), preinstalled=True),
        LockedPackage("mine", "0.1", url=(folder / "my project").as_uri(), editable=True, from_source=True),
        LockedPackage("repo", "2.0", url=f"git+https://git.example/r.git@{'b' * 40}#subdirectory=x", from_source=True),
        LockedPackage("torch", "2.9.0+cu126", (variant,), url=variant.url, replaces="2.11.0+cu128"),
    )
    target = Target("box", "gpu", "3.12", glibc="2.35", gpus=(Gpu("T4", (7, 5)),), driver="550.54", overlay=True)
    return Lock(
        target,
        packages,
        "2026-01-01",
        inputs=('kept; python_version > "3"', "caf\u00e9\n--index-url x"),
        constraints=("kept<2",),
        remove=("torch-xla",),
        overlay=True,
        left_out=("google-colab",),
        index_url="https://index.example/simple",
        find_links=((folder / "wheels").as_uri(),),
        exclude_newer="2026-01-01T00:00:00Z",
    )


def by_hash(lock):
    """All that a requirements file keeps of a file is its hash."""
    return dataclasses.replace(lock, packages=[dataclasses.replace(each, files=each.hashes) for each in lock.packages])


def saved(kind, edit=lambda text: text, encoding="utf-8"):
    path = Path("lock").absolute()
    path.write_bytes(edit(render_lock(example(), kind, path.parent)).encode(encoding))
    return path


@FORMATS
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_a_lock_reads_back_whole(kind, newline, encoding):
    path = saved(kind, lambda text: text.replace("\n", newline), encoding)
    assert is_lock(path)
    assert by_hash(read_lock(path)) == by_hash(example())


@FORMATS
def test_no_path_of_this_machine_is_written(kind):
    assert str(Path.cwd()) not in saved(kind).read_text()


@FORMATS
def test_a_later_format_asks_for_a_later_envforge(kind):
    with pytest.raises(InputError, match="format 2"):
        read_lock(saved(kind, lambda text: text.replace("format = 1", "format = 2")))


@pytest.mark.parametrize(
    ("old", "new"),
    [("a" * 64, "a" * 60), ("kept==1.0", "kept>=1.0"), ("# [envforge]\n", ""), ('["torch-xla"]', '["--user"]')],
)
def test_damage_is_reported_with_its_line(old, new):
    with pytest.raises(InputError, match="damaged") as caught:
        read_lock(saved("requirements", lambda text: text.replace(old, new)))
    assert caught.value.origin.line


def test_a_path_that_installers_would_misread_is_refused():
    package = LockedPackage("mine", "1", url=Path("a;b").absolute().as_uri())
    with pytest.raises(InputError, match="cannot name the path"):
        render_lock(dataclasses.replace(example(), packages=(package,)), "requirements", Path.cwd())
