import json
from pathlib import Path

import pytest

from envforge.analysis import history
from envforge.analysis.code.read import read_code
from envforge.analysis.history import Availability
from envforge.formats.inputs import read_inputs

# A stand-in history of peft: name, keyword, added, removed, and the new spelling.
HISTORY = [
    ("peft.old", None, None, "0.19.0", "peft.new"),
    ("peft.new", None, "0.19.0", None, None),
    ("peft.newest", None, "0.20.0", None, None),
    ("peft.antique", None, None, "0.1.5", None),
    ("peft.Config", "rank", None, "0.20.0", "r"),
    ("peft.Config.save", None, None, "0.20.0", None),
]


def _availability(dotted, keyword=None):
    for name, key, added, removed, instead in HISTORY:
        if (dotted, keyword) == (name, key) or (key is None and f"{dotted}.".startswith(f"{name}.")):
            return Availability("peft", name, f">={added}" if added else f"<{removed}", added, removed, instead, key)
    return None


@pytest.fixture
def old_peft(stack, monkeypatch):
    monkeypatch.setattr(history, "availability", _availability)
    monkeypatch.setattr(history, "package_of", lambda dotted: "peft" if dotted.startswith("peft") else None)
    for version in ("0.1.0", "0.18.0", "0.19.0", "0.21.0"):
        stack.add("peft", version, requires=["torch", "typing-extensions"])
    stack.add("typing-extensions", "4.16.0")
    stack.add("pyyaml", "6.0")
    return stack


@pytest.fixture
def notebook():
    def write(*sources, name="a.ipynb"):
        cells = [{"cell_type": "code", "source": source} for source in sources]
        Path(name).write_text(json.dumps({"cells": cells}))
        return name

    return write


@pytest.fixture
def uses(notebook):
    """The uses that are sure to run, as `name` or `name(keyword)`."""

    def read(*sources):
        code = read_code(read_inputs([notebook(*sources)]))
        sure = (use for use in code.uses if not use.place.caveat and use.kind != "override")
        return {use.dotted + (f"({use.keyword})" if use.keyword else "") for use in sure}

    return read
