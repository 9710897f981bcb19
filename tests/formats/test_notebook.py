import json
from pathlib import Path

import pytest

from envforge.core.errors import InputError, Origin
from envforge.formats.inputs import read_inputs


@pytest.mark.parametrize("version", [3, 4])
def test_only_code_cells_count(read, version):
    cells = [
        {"cell_type": "markdown", "source": "!pip install a"},
        {"cell_type": "code", "input" if version == 3 else "source": ["import os\r\n", "!pip install b"]},
    ]
    document = {"worksheets": [{"cells": cells}]} if version == 3 else {"cells": cells}
    (requirement,) = read(json.dumps(document), "a.ipynb").requirements
    assert (requirement.name, requirement.origin) == ("b", Origin("a.ipynb", 2, 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("<!DOCTYPE html>", "HTML"),
        ('{"cells": [', "cut short"),
        ('{"cells": [],\n}', "comma"),
        ('// mine\n{"cells": []}', "comments"),
        ('```json\n{"cells": []}\n```', "code fence"),
        ('{"cells": [1]}', "no list of cells"),
        pytest.param("[" * 200_000, "nested", id="deep"),
    ],
)
def test_damage_is_named(refusal, text, cause):
    assert cause in refusal(text, "a.ipynb").message


def test_published_notebooks(shared):
    def names(file):
        return [each.name for each in read_inputs([str(shared / "cases/notebooks" / file)]).requirements]

    assert names("tpu-wheel-on-gpu.ipynb") == ["datasets", "transformers", "accelerate", "torch-xla"]
    assert names("older-api.ipynb") == ["transformers", "datasets", "accelerate", "scikit-learn"]


@pytest.mark.parametrize("kind", ["Code", " code ", "", None, ["code"]])
def test_a_cell_of_an_unknown_type_is_refused_and_not_passed_over(kind):
    Path("n.ipynb").write_text(json.dumps({"cells": [{"cell_type": kind, "source": "!pip install torch"}]}))
    with pytest.raises(InputError, match="this cell's type is") as caught:
        read_inputs(["n.ipynb"])
    assert caught.value.origin.cell == 1


CELL = r"""{"metadata": {"source": ["a"], "cells": [{}]}, "cell_type" :"code", "outputs": [{"text": "pip install a"}],
 "%s": [ "# caf\u00e9 \ud83d\ude00 \/\r\n" , "!pip in" , "stall \"a\u003e=%s\"" ], "n": 1.50}"""


@pytest.mark.parametrize(
    ("outer", "key"), [('{"cells": [%s]}', "source"), ('{"worksheets":[{"cells":[%s]}]}', "input")]
)
def test_layout_escapes_and_outputs_stay(edited, outer, key):
    assert edited("n.ipynb", outer % (CELL % (key, 1)), "replace a a>=2") == outer % (CELL % (key, 2))
