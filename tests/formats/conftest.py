import json
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.formats.inputs import read_inputs


@pytest.fixture
def save():
    def save(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.fixture
def read(save):
    return lambda content, name="requirements.txt", **options: read_inputs([save(name, content)], **options)


@pytest.fixture
def refusal(read):
    def refusal(*arguments, **options):
        with pytest.raises(InputError) as caught:
            read(*arguments, **options)
        return caught.value

    return refusal


@pytest.fixture
def notebook(read):
    def notebook(*sources):
        cells = [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
        return read(json.dumps({"cells": cells}), "train.ipynb")

    return notebook


@pytest.fixture
def texts():
    return lambda inputs: [requirement.text for requirement in inputs.requirements]


@pytest.fixture
def rules():
    return lambda inputs: [finding.rule for finding in inputs.findings]
