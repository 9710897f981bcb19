import pytest

HEAD = "dependencies:\n  - pip\n  - pip:"


@pytest.mark.parametrize(
    ("before", "steps", "after"),
    [
        ("\n    - a==1  # x\n", ["replace a a==2", "add a c<2"], "\n    - a==2  # x\n    - c<2\n"),
        ("\n    - 'a'\n    - b\n", ["replace a a<2", "remove b"], "\n    - 'a<2'\n    # - b\n"),
        ("\n    - a\n    - b\n  - python\n", ["remove a", "remove b"], " []\n    # - a\n    # - b\n  - python\n"),
        (" [a, b]  # x\n", ["replace a a>1,<2", "remove b"], ' ["a>1,<2"]  # x\n'),
    ],
)
def test_edits(edited, before, steps, after):
    assert edited("environment.yml", HEAD + before, *steps) == HEAD + after
