from pathlib import Path

import pytest

TABLE = "Package Version\n------- -------\na       1.0\nb       2.0\n"


@pytest.mark.parametrize(
    ("before", "steps", "after"),
    [
        ("a == 1  # why\nb\n", ["replace a a == 2"], "a == 2  # why\nb\n"),
        ("  a # why\nb\n", ["add a c<2", "add a d"], "  a # why\n  c<2\n  d\nb\n"),
        ("a", ["add a c<2", "remove a"], "# a\nc<2"),
        ("a\\", ["add a c"], "a\\\n\nc"),
        ("a\n\x1a", ["add a c"], "a\nc\n\x1a"),
        ("a\xa0==\u200b1\n", ["replace a a ==2"], "a\xa0==\u200b2\n"),
        ("a>=1,\\\n<3 # x\nb\n", ["remove a"], "# a>=1,\\\n# <3 # x\nb\n"),
        ("a>=1,\\\n<3 # x\nb\n", ["replace a a>=1,<2", "add a c"], "a>=1,<2 # x\nc\nb\n"),
        ('a==1 ; os_name == "posix"\n', ['replace a a==2 ; os_name == "posix"'], 'a==2 ; os_name == "posix"\n'),
        ("a==1 --config-settings x=y\n", ["replace a a==2"], "a==2 --config-settings x=y\n"),
        ("a @ file:///croot/a_1/work\n", ["replace a a<2"], "a<2\n"),
        ("-e git+https://example.org/a#egg=a\nb\n", ["remove a"], "# -e git+https://example.org/a#egg=a\nb\n"),
        ("$ pip install a b==1 # x\n", ["remove a", "add b c<2"], '$ pip install b==1 "c<2" # x\n'),
        ("pip install -U a b\nc\n", ["remove a", "remove b"], "# pip install -U a\nc\n"),
        (TABLE, ["replace a a==1.1", "replace b b<2", "add a c"], TABLE[:32] + "a       1.1\nc\nb<2\n"),
    ],
)
def test_edits(edited, before, steps, after):
    assert edited("r.txt", before, *steps) == after


def test_an_included_file_is_edited_where_it_is(edited):
    Path("base.txt").write_text("a==1\n")
    Path("limits.txt").write_text("b<3\n")
    top = "-r base.txt\n-c limits.txt\n"
    assert edited("r.txt", top, "replace a a==2", "add b c<2") == top
    assert (Path("base.txt").read_text(), Path("limits.txt").read_text()) == ("a==2\n", "b<3\nc<2\n")


def test_hashes_are_refused(refusal):
    assert "locked again" in refusal("r.txt", f"a==1 \\\n  --hash=sha256:{'0' * 64}\n", "add a b")


def test_a_variable_is_not_replaced(refusal, monkeypatch):
    monkeypatch.setenv("A_VERSION", "1.0")
    assert "variable" in refusal("r.txt", "a==${A_VERSION}\n", "replace a a==2")
