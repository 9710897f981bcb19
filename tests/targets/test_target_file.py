import pytest

from envforge.core.errors import InputError
from envforge.core.target import Gpu, Target
from envforge.targets.target_file import read_target_file


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, file="box.toml", image=None):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)
        return read_target_file(tmp_path / file, image)

    return write_and_read


def test_a_file_without_a_base(read):
    target = read('format = 1\npython = "3.11"\nos = "Debian 12"\ngpus = ["K80"]\n', "my lab.v2.toml")
    gpus = (Gpu("K80", (3, 7)),)
    assert target == Target("my-lab-v2", "gpu", "3.11", glibc="2.36", os="Debian 12", gpus=gpus, driver="470")


def test_a_base_fills_in_the_rest(read):
    text = 'format = 1\nname = "old"\nbase = "gcp-vm"\nimage = "pytorch-1-13"\ngpus = ["V100"]\n'
    target = read(text)
    assert (target.name, target.python, target.image) == ("old", "3.10", "pytorch-1-13-cu113-debian-11-py310")
    assert "torch-xla" in target.preinstalled
    assert read(text, image="pytorch-2-9").python == "3.12"


def test_another_accelerator_drops_the_bases_gpu(read):
    target = read('format = 1\nbase = "gcp-vm"\naccelerator = "tpu"\n')
    assert (target.gpus, target.driver) == ((), None)


def test_preinstalled_is_a_table_or_a_file_beside_the_target(read, tmp_path):
    start = 'format = 1\nbase = "colab-gpu"\n'
    table = read(start + '[preinstalled]\nTorch_XLA = "2.9.0"\n', "sub/box.toml")
    (tmp_path / "sub/freeze.txt").write_text("torch_xla==2.9.0\n")
    assert read(start + 'preinstalled = "freeze.txt"\n', "sub/box.toml") == table
    assert (table.preinstalled, table.image) == ({"torch-xla": "2.9.0"}, None)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ('python = "3.12"', None, "not a target file"),
        ("format = true", 1, "must be a whole number"),
        ("format = 2\nlater = 1", 1, "has format 2"),
        ('format = 1\n\ngpu = ["T4"]', 3, "unknown key `gpu`"),
        ("format = 1\npython = 3.10", 2, "`python` cannot be 3.1"),
        ('format = 1\nbase = "gcp"', 2, "unknown target"),
        ('format = 1\nbase = "gcp-vm"\nimage = "nope"', 3, "no image family"),
        ('format = 1\nbase = "cpu"\nname = "a/b"', 3, "`name` cannot be"),
        ('format = 1\nbase = "cpu"\nsystem = "macos"', 3, "unknown system"),
        ('format = 1\nbase = "cpu"\ndriver = "550"', 3, "no GPU"),
        ('format = 1\nbase = "gcp-vm"\ngpus = ["K80"]\ndriver = "550"', 4, "last driver branch"),
        ('format = 1\nbase = "cpu"\n[preinstalled]\nnumpy = "2"\ntorch = 2.9', 5, "not a package and its version"),
        ('format = 1\nbase = "cpu"\npreinstalled = 3', 3, "wrong type"),
        ('format = 1\nbase = "cpu"\nplatform-pins = "pandas"', 3, "not a list"),
        ("format = 1\npython = ", 2, "not valid TOML"),
        ("format = 1", None, "no `python`"),
    ],
)
def test_errors_have_a_file_a_line_and_a_hint(read, text, line, message):
    with pytest.raises(InputError, match=message) as raised:
        read(text)
    assert raised.value.origin.file.endswith("box.toml")
    assert raised.value.origin.line == line
    assert raised.value.hint
