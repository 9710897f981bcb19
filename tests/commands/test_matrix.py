import pytest

from envforge.commands.matrix import show_matrix, show_package
from envforge.core.errors import InputError
from envforge.core.target import TargetOptions


def test_a_target_narrows_the_overview():
    whole, narrowed = show_matrix(TargetOptions()), show_matrix(TargetOptions("cpu", python="3.13"))
    assert (whole.target, narrowed.target.python_minor) == (None, "3.13")
    assert set() < {each.torch for each in narrowed.series} < {each.torch for each in whole.series}


def test_a_package_is_found_under_any_spelling_of_its_name():
    result = show_package("Torch_XLA", TargetOptions())
    assert result.package == "torch-xla"
    assert result.rules


def test_a_misspelt_package_is_refused_with_a_suggestion():
    with pytest.raises(InputError) as caught:
        show_package("transformer", TargetOptions())
    assert caught.value.id == "unknown-package"
    assert "transformers" in caught.value.hint
