import pytest

HEAD = '[project]\nname = "p"\nkeywords = ["a"]\ndependencies = '
POETRY = '[tool.poetry.dependencies]\na = "^1.0"  # x\nb = { version = "2.0", extras = ["e"] }\nc = "*"\n'


@pytest.mark.parametrize(
    ("before", "steps", "after"),
    [
        ("['a', 'b']  # x", ["replace a a<2", "add b c"], "['a<2', 'b', 'c']  # x"),
        ('["a","b"]', ["add a c"], '["a","c","b"]'),
        ('["a", "b", "c"]', ["remove a", "remove c"], '["b"]'),
        ('["a", "b"]', ["remove a", "remove b"], "[]"),
        ('[\n\t"a",  # x\n\t"b"  # y\n]', ["add b c", "remove a"], '[\n\t# "a",  # x\n\t"b",  # y\n\t"c"\n]'),
        ('["a"\n, "b"\n]', ["remove a"], '[\n "b"\n]'),
        ('["a", "b",\n  "c"]', ["remove b", "add c d"], '["a",\n  "c", "d"]'),
        ('["a; os_name == \\"nt\\""]', ['replace a a<2; os_name == "nt"'], """['a<2; os_name == "nt"']"""),
    ],
)
def test_arrays(edited, before, steps, after):
    assert edited("pyproject.toml", HEAD + before, *steps) == HEAD + after


def test_extras_and_groups(edited):
    text = HEAD + "[]\n[project.optional-dependencies]\ne = [{}]\n[dependency-groups]\nh = []\ng = [{}]\n"
    before = text.format('"a"', '{include-group = "h"}, "b"')
    after = edited("pyproject.toml", before, "add a c", "remove b", extras=["e"], groups=["g"])
    assert after == text.format('"a", "c"', '{include-group = "h"}')


def test_poetry(edited):
    after = edited("pyproject.toml", POETRY, "replace a a>=1.0,<1.5", "replace b b[e]==3", "remove c", "add a d.e<2")
    assert after.splitlines()[1:] == [
        'a = ">=1.0,<1.5"  # x',
        '"d.e" = "<2"',
        'b = { version = "==3", extras = ["e"] }',
        '# c = "*"',
    ]


def test_poetry_forms_that_are_refused(refusal):
    assert "Poetry" in refusal("pyproject.toml", '[tool.poetry.dependencies.a]\nversion = "1"\n', "remove a")
    assert "already" in refusal("pyproject.toml", POETRY + 'd = { version = "1", optional = true }\n', "add a d<2")


def test_a_script_block(edited):
    text = "x = 'it''s'\n# /// script\n# dependencies = [\n{}# ]\n# ///\n"
    after = edited("s.py", text.format('#   "a",\n#   "b",\n'), "add a c<2", "remove b")
    assert after == text.format('#   "a",\n#   "c<2",\n#   # "b",\n')
