import pytest

CELL = r"""{"metadata": {"source": ["a"], "cells": [{}]}, "cell_type" :"code", "outputs": [{"text": "pip install a"}],
 "%s": [ "# caf\u00e9 \ud83d\ude00 \/\r\n" , "!pip in" , "stall \"a\u003e=%s\"" ], "n": 1.50}"""


@pytest.mark.parametrize(
    ("outer", "key"), [('{"cells": [%s]}', "source"), ('{"worksheets":[{"cells":[%s]}]}', "input")]
)
def test_layout_escapes_and_outputs_stay(edited, outer, key):
    assert edited("n.ipynb", outer % (CELL % (key, 1)), "replace a a>=2") == outer % (CELL % (key, 2))
