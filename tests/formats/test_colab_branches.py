import pytest

from envforge.core.target import TargetOptions
from envforge.formats.inputs import read_inputs
from envforge.targets.colab import colab_target
from envforge.targets.load import load_target
from support.findings import write_notebook


@pytest.fixture
def read(tmp_path):
    return lambda source: read_inputs([write_notebook(source, name=str(tmp_path / "a.ipynb"))])


def names_on(inputs):
    targets = colab_target("colab-gpu"), load_target(TargetOptions(target="cpu"))
    return tuple(" ".join(each.name for each in inputs.on(target).requirements) for target in targets)


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("'google.colab' in sys.modules", ("a c", "b c")),
        ('"google.colab" in str(get_ipython())', ("a c", "b c")),
        ('"COLAB_" not in "".join(os.environ.keys())', ("b c", "a c")),
        ("not os.getenv('COLAB_RELEASE_TAG')", ("b c", "a c")),
        ("IN_COLAB", ("a c", "b c")),
        ("not is_colab()", ("b c", "a c")),
    ],
)
def test_the_target_decides_a_test_for_colab(read, test, expected):
    inputs = read(f"if {test}:\n    !pip install a\nelse:\n    !pip install b\n!pip install c")
    assert (names_on(inputs), inputs.findings) == (expected, [])


@pytest.mark.parametrize("test", ["IN_COLAB or IN_KAGGLE", "use_tpu", "'COLAB_TPU_ADDR' in os.environ"])
def test_any_other_test_leaves_both_branches(read, test):
    inputs = read(f"if {test}:\n    !pip install a\nelse:\n    !pip install b")
    assert (names_on(inputs), inputs.findings[0].rule) == (("a b", "a b"), "conditional-install")


def test_a_further_condition_inside_is_still_noted(read):
    inputs = read(
        "if IN_COLAB:\n  if fast:\n    !pip install a\nelif other:\n  !pip install b\nelse:\n  !pip install c"
    )
    assert names_on(inputs) == ("a b c", "b c")
    assert [each.origin.line for each in inputs.findings] == [2, 4, 6]
