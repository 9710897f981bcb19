"""Newer syntax is read alike on every Python."""

import argparse
import ast
import inspect

import pytest

from envforge.analysis.syntax import parse_without_bodies, try_parse

NEWER = [
    "type Pair = tuple[int, used]",
    "type Pair[T: (int, str), *Ts] = used[T]",
    "class Box[T](used): ...",
    "class Box[\n    T,  # a ] comment\n    U = int,\n](used): ...",
    "async def first[T: list['é]']](items=used) -> T: ...",
    "try: ...\nexcept* used: ...",
    "x.cuda(0, async=used)",
    "try: ...\nexcept KeyError, used: ...",
    "def f(*args: *used): ...",
    "x = y[:, *used]",
    'f"{used["key"]:>{width}} {{"',
    "f'{\"\\n\".join(used)!r:#x}'",
    'f"{f"{f"{1}"}"} é {used}"',
    'print(f"{\n    1  # a } comment\n}", used)',
    't"{used}"',
    "type A = int; 'type B = [' # def f[\nused",
]


@pytest.mark.parametrize("source", NEWER)
@pytest.mark.parametrize("spelled", [str, str.encode])
def test_newer_syntax_keeps_its_names_in_their_places(source, spelled):
    tree = try_parse(spelled(f"{source}\nimport last\n"))
    [name] = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "used"]
    assert source.encode().split(b"\n")[name.lineno - 1][name.col_offset :].startswith(b"used")
    assert tree.body[-1].lineno == source.count("\n") + 2


@pytest.mark.parametrize(
    "source", ["print 'two'", "not ) Python", "def f[T(): ...", 'f"{x', "'open", b"\xff\0", "f'" + "{f'" * 5000]
)
def test_what_is_not_python_has_no_tree(source):
    assert try_parse(source) is None


AWKWARD = """
def one_line(): ...
class A:
    def long(
        self, text="def x():",  # a colon:
    ) -> None:
        '''
def in_a_string():
        '''
# a comment's quote
        return 1 + \\
2
    kept = 1
def last():
\treturn 1"""


def without_bodies(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.body = [ast.Constant(node.lineno)]
    return ast.dump(tree)


@pytest.mark.parametrize(
    "source",
    [AWKWARD, AWKWARD.replace("\n", "\r\n"), "\ndef f():\n    x = [\n1]\ny = 2\n", inspect.getsource(argparse)],
    ids=["awkward", "windows", "outdented", "argparse"],
)
def test_leaving_out_the_bodies_of_functions_changes_nothing_else(source):
    assert without_bodies(parse_without_bodies(source.encode())) == without_bodies(ast.parse(source))


def test_a_function_without_its_body_keeps_its_lines():
    method = parse_without_bodies(AWKWARD.encode()).body[1].body[0]
    assert ([type(node) for node in method.body], method.lineno, method.end_lineno) == ([ast.Pass], 4, 12)
