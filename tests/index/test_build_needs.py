"""What a failed build's output says that it lacks."""

import pytest

from envforge.index.build_needs import missing_package


@pytest.mark.parametrize(("module", "package"), [("pip", "pip"), ("numpy", "numpy"), ("unheard_of", None)])
def test_only_a_known_module_names_its_package(module, package):
    assert missing_package(f"ModuleNotFoundError: No module named '{module}'") == package
