import json
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.formats.inputs import read_inputs


@pytest.mark.parametrize("kind", ["Code", " code ", "", None, ["code"]])
def test_a_cell_of_an_unknown_type_is_refused_and_not_passed_over(kind):
    Path("n.ipynb").write_text(json.dumps({"cells": [{"cell_type": kind, "source": "!pip install torch"}]}))
    with pytest.raises(InputError, match="this cell's type is") as caught:
        read_inputs(["n.ipynb"])
    assert caught.value.origin.cell == 1
