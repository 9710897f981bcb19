import json
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.core.requirements import Edit
from envforge.formats.edit import rewrite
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


def plan(inputs, steps):
    """Each step is `ACTION ANCHOR [TEXT]`."""
    by_name = {requirement.name: requirement for requirement in (*inputs.constraints, *inputs.requirements)}
    return [Edit(action, by_name[name], *text) for action, name, *text in (step.split(" ", 2) for step in steps)]


@pytest.fixture
def edited():
    """Save, edit and return a file, after checking that it reads back as the edits say."""

    def run(name, content, *steps, **choices):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        inputs = read_inputs([name], **choices)
        edits = plan(inputs, steps)
        changes, refused = rewrite(edits)
        assert refused == []
        for change in changes:
            assert change.path.read_bytes() == change.before
            change.path.write_bytes(change.after)
        gone = [edit.anchor for edit in edits if edit.action != "add"]
        expected = [
            requirement.text for requirement in (*inputs.requirements, *inputs.constraints) if requirement not in gone
        ]
        after = read_inputs([name], **choices)
        found = [requirement.text for requirement in (*after.requirements, *after.constraints)]
        assert sorted(found) == sorted(expected + [edit.text for edit in edits if edit.text])
        data = Path(name).read_bytes()
        return data if isinstance(content, bytes) else data.decode()

    return run


@pytest.fixture
def edit_refusal():
    def run(name, content, step):
        Path(name).write_text(content)
        changes, [(_, reason)] = rewrite(plan(read_inputs([name]), [step]))
        assert changes == []
        return reason

    return run
