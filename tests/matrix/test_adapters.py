"""The shipped adapters, as data. `matrix verify` runs their proofs."""

import ast
import re
from collections import Counter

import pytest

from envforge.analysis.adapters import uses_in
from envforge.core.data import COMPAT_DIR, read_compat
from envforge.core.requirements import Program
from envforge.formats.adapter_wheel import wheel_files
from envforge.maintenance.verify.adapters import environments
from envforge.matrix.adapters import adapters


def found_in(source):
    return {adapter.id for adapter, _ in uses_in([Program("a.py", ".", ((None, source),))], list(adapters().values()))}


def test_a_name_that_is_given_back_comes_with_its_keywords():
    restoring = [adapter for adapter in adapters().values() if adapter.restores("scipy.integrate.simps")]
    assert [adapter.restores("scipy.integrate.simps", "dx") for adapter in restoring] == [True]


def test_no_id_or_environment_is_defined_twice():
    files = [read_compat(f"adapters/{path.name}") for path in (COMPAT_DIR / "adapters").glob("*.toml")]
    names = Counter(table["id"] for file in files for table in file.get("adapter", ()))
    names.update(f"environment {name}" for file in files for name in file.get("environments", ()))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("adapter", adapters().values(), ids=adapters())
def test_an_adapter_is_chosen_for_its_own_proof_and_its_code_suits_python_3_8(adapter):
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)+", adapter.id)
    assert {adapter.old, *adapter.new} <= environments().keys()
    has_signs = adapter.names or adapter.patterns or adapter.text
    assert adapter.id in found_in(adapter.proof) if has_signs else adapter.errors
    for text in wheel_files([adapter]).values():
        ast.parse(text, feature_version=(3, 8))


@pytest.mark.parametrize(
    ("source", "is_used"),
    [
        ("import numpy as xp\ndef unused():\n    return xp.float", True),
        ("from numpy import float as real", True),
        ("import numpy as np\n# np.float\nx = np.float32(y.float())\n'np.float'", False),
        ("import numpy as np\ntry:\n    real = np.float\nexcept AttributeError:\n    real = float", False),
        ("import numpy as np\nnp.float = float\nnp.float", False),
    ],
)
def test_only_a_real_use_counts(source, is_used):
    assert ("numpy-float" in found_in(source)) is is_used
