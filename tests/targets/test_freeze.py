import pytest

from envforge.core.errors import InputError, Origin
from envforge.targets.freeze import parse_freeze, read_freeze

FREEZE = """\
# a comment
Torch==2.11.0+cu128  # another
torchvision @ https://example.org/torchvision-0.24.0%2Bcpu-cp313-cp313-linux_x86_64.whl#sha256=00
google-colab @ file:///dist/google_colab-1.0.0.tar.gz
absl-py @ file:///croot/absl-py_1714140470852/work
gateway @ git+https://example.org/gateway@b134e99
tagged @ https://example.org/archive/other-1.0.zip
-e git+https://example.org/mine@1#egg=mine
python-apt===2.4.0ubuntu1
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_kind_of_line(tmp_path, encoding):
    path = tmp_path / "freeze.txt"
    path.write_bytes(FREEZE.replace("\n", "\r\n").encode(encoding))
    assert read_freeze(path) == {"torch": "2.11.0+cu128", "torchvision": "0.24.0+cpu", "google-colab": "1.0.0"}


@pytest.mark.parametrize("line", ["torch>=2", "torch", "torch==2.*", "torch   2.9.0", "NumPy==1.0", "<html>"])
def test_a_line_that_is_no_installed_version_is_an_error(line):
    with pytest.raises(InputError) as raised:
        parse_freeze(f"numpy==2.0\n{line}\n", "freeze.txt")
    assert raised.value.origin == Origin("freeze.txt", 2)


def test_errors_hold_no_credentials():
    with pytest.raises(InputError) as raised:
        parse_freeze("https://me:secret@example.org/a.whl", "freeze.txt")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "line",
    [
        "torch @ file:///croot/pytorch_1714140470852/work",
        "transformers @ git+https://example.org/transformers@b134e99",
        "-e git+https://example.org/peft@1#egg=peft",
    ],
)
def test_a_package_of_the_matrix_never_passes_for_absent(tmp_path, line):
    (path := tmp_path / "freeze.txt").write_text(f"numpy==2.0\n{line}\n")
    with pytest.raises(InputError) as raised:
        read_freeze(path)
    assert (raised.value.origin.line, "--format=freeze" in raised.value.hint) == (2, True)


def test_an_editable_has_its_version_in_pips_comment():
    freeze = "# Editable install with no version control (My_Tool==1.2)\n-e /home/me/tool\n"
    assert parse_freeze(freeze, "freeze.txt") == {"my-tool": "1.2"}
