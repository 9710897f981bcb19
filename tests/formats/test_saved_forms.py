import codecs
import json

import pytest

from envforge.core.text import decode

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


@pytest.mark.parametrize(
    "data", [b"PK\x03\x04abc", b"torch==2.8.0\n" * 9 + "peft\n".encode("utf-16-le"), "peft\n".encode("utf-16-be")]
)
def test_binary_or_mixed_data_is_refused(refusal, data):
    assert refusal(data).id == "not-text"
