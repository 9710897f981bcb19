import codecs
import json
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.core.text import decode, read_text, stream_encoding

CELL = {"cell_type": "code", "source": ["# modèle\n", '!pip install torch==2.8.0 "trl>=1"']}
SAMPLES = {
    "requirements.txt": "# modèle\ntorch==2.8.0\ntrl>=1\n",
    "pyproject.toml": '[project]\n# modèle\nname = "a"\ndependencies = ["torch==2.8.0", "trl>=1"]\n',
    "environment.yml": "# modèle\ndependencies:\n  - pip:\n    - torch==2.8.0\n    - trl>=1\n",
    "train.ipynb": json.dumps({"cells": [CELL]}, ensure_ascii=False, indent=1),
}
SAVES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: text.encode("cp1252"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "non-breaking": lambda text: text.replace(" ", "\xa0").encode(),
    "trailing": lambda text: text.replace("\n", " \t\n").encode(),
    "zero-width": lambda text: text.replace("torch", "\u200btorch").encode(),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("way", SAVES)
def test_any_way_of_saving_reads_the_same(read, texts, name, way):
    inputs = read(SAVES[way](SAMPLES[name]), name)
    assert texts(inputs) == ["torch==2.8.0", "trl>=1"]
    assert inputs.findings == []


@pytest.mark.parametrize("way", SAVES)
def test_text_is_written_back_as_it_was_saved(way):
    data = SAVES[way](SAMPLES["requirements.txt"])
    decoded = decode(data, "file")
    assert decoded.encode(decoded.text) == data


SHORT = ["", "é", "# é", "a #ü\n", "six  # café\r\n", "a\xa0>=2", "# “x” €\npeft", "# éèàùçôîÉÈ", "# coding: cp1252 é"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_texts_are_never_misread(encoding):
    for text in SHORT:
        decoded = decode(text.encode(encoding), "file")
        assert decoded.text == text
        assert decoded.encode(text) == text.encode(encoding)


@pytest.mark.parametrize("text", ["# ═══════\na", "# ✅🔥🔥", "\u200btorch", "a  # 中文"])
def test_utf_8_that_looks_like_noise_is_still_utf_8(text):
    assert decode(text.encode(), "file").text == text


def test_a_comment_in_another_code_page_is_kept():
    data = "six  # 日本語、コメント\n".encode("shift_jis")
    decoded = decode(data, "file")
    assert decoded.encode(decoded.text.replace("six", "six<2")) == data.replace(b"six", b"six<2")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "cp1252"])
def test_a_streams_encoding_does_not_depend_on_where_its_first_chunk_ends(encoding):
    data = ("é is “quoted” here\n" * 4).encode(encoding)
    assert {data.decode(stream_encoding(data[:end])) for end in range(20, len(data))} == {data.decode(encoding)}


@pytest.mark.parametrize(
    "data", [b"PK\x03\x04abc", b"torch==2.8.0\n" * 9 + "peft\n".encode("utf-16-le"), "peft\n".encode("utf-16-be")]
)
def test_binary_or_mixed_data_is_refused(refusal, data):
    assert refusal(data).id == "not-text"


def test_size_limit(save):
    with pytest.raises(InputError, match="larger than the limit"):
        read_text(Path(save("big.txt", "a" * 11)), limit=10)
