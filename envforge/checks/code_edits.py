"""Put new spellings into the source of a script or a cell, and prove by parsing that nothing else changed."""

from __future__ import annotations

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from envforge.analysis.code.cells import parse_cell
from envforge.analysis.code.removed import DROPPED
from envforge.analysis.code.respelling import Respelling
from envforge.analysis.syntax import try_parse
from envforge.formats.splices import Splice, apply, insertion, line_around, line_start

# A value that can be left out, since working it out has no effect. What follows must be safe to close up.
_PLAIN_VALUE = re.compile(r""" *= *(?:[\w.]+|'[^'\\\n]*'|"[^"\\\n]*")(?= *,|(?:\s|#.*\n)*\))""")


def splices_for(text: str, respellings: Sequence[Respelling]) -> dict[Respelling, list[Splice]]:
    """The splices for each respelling that can be written safely."""
    nodes = _nodes(text)
    found = _word_splices(text, nodes, respellings)
    imports = {(change.use.dotted, change.origin.line): change for change in respellings if change.use.kind == "import"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            keys = {alias: (f"{node.module}.{alias.name}", alias.lineno) for alias in node.names}
            moves = {alias: imports[key] for alias, key in keys.items() if key in imports}
            if moves and (splices := _import_splices(text, node, {alias: move.new for alias, move in moves.items()})):
                first, *others = dict.fromkeys(moves.values())
                found |= {first: splices} | {other: [] for other in others}
    return found


def added_imports(text: str, cell: int | None, respellings: Sequence[Respelling]) -> list[Splice]:
    """The lines that import what the new spellings need, each after its own import statement and indented like it."""
    wanted = {(end.line, module) for change in respellings for end, module in change.imports if end.cell == cell}
    statements = (node for node in (_nodes(text) if wanted else ()) if isinstance(node, ast.Import | ast.ImportFrom))
    starts = {node.end_lineno: line_start(text, node.lineno) for node in statements}
    splices = []
    for line, module in sorted(wanted):
        first_line = text[slice(*line_around(text, starts[line]))]
        indent = first_line.removesuffix(first_line.lstrip(" "))
        splices.append(insertion(line_around(text, line_start(text, line))[1], f"\n{indent}import {module}"))
    return splices


def _nodes(text: str) -> list[ast.AST]:
    return [node for statement in parse_cell(text).statements for node in ast.walk(statement)]


def _word_splices(
    text: str, nodes: Sequence[ast.AST], respellings: Sequence[Respelling]
) -> dict[Respelling, list[Splice]]:
    """Find each keyword, attribute and `import module as name` in the text.

    Magics and indents shift the parser's columns. So every word that could be the one gets its offset as a suffix,
    and a second parse shows which of them it is.
    """
    candidates = {(change.origin.line, _word_of(change)) for change in respellings if change.use.kind != "import"}
    spans = {
        word.end(): word.span()
        for line, old in candidates
        for word in re.compile(rf"(?<![\w.]){re.escape(old)}\b").finditer(
            text, *line_around(text, line_start(text, line))
        )
    }
    marked = _nodes(apply(text, [insertion(end, f"_{end}") for end in spans]))
    if list(map(type, marked)) != list(map(type, nodes)):
        return {}
    places: dict[object, list[tuple[int, int]]] = defaultdict(list)
    for node, twin in zip(nodes, marked, strict=True):
        if isinstance(node, ast.keyword | ast.Attribute | ast.alias) and _name(node) != _name(twin):
            span = spans.get(int(end) if (end := _name(twin).rpartition("_")[2]).isdigit() else 0)
            if span and isinstance(node, ast.keyword):
                places[node.lineno, node.arg, node.col_offset].append(span)
            elif span and (isinstance(getattr(node, "ctx", None), ast.Load) or getattr(node, "asname", None)):
                places[node.end_lineno, text[slice(*span)], 0].append(span)
    found = {}
    for change in (change for change in respellings if change.use.kind != "import"):
        own = places[change.origin.line, _word_of(change), change.column]
        if splices := [splice for span in own for splice in _replacement(text, span, change)]:
            found[change] = splices
    return found


def _word_of(change: Respelling) -> str:
    return change.use.keyword or (change.text[0] if change.text else change.use.dotted)


def _name(node: ast.AST) -> str:
    return getattr(node, "arg", None) or getattr(node, "attr", None) or getattr(node, "name", "")


def _replacement(text: str, span: tuple[int, int], change: Respelling) -> list[Splice]:
    if change.new != DROPPED:
        return [Splice(*span, change.text[1] if change.text else change.new)]
    value = _PLAIN_VALUE.match(text, span[1])
    return _removal(text, [(span[0], value.end())]) if value else []


def _import_splices(text: str, node: ast.ImportFrom, moves: dict[ast.alias, str]) -> list[Splice]:
    """Rewrite one import. A renamed name stays bound through `as`, so that no other line has to change."""
    first, last = line_start(text, node.lineno), line_around(text, line_start(text, node.end_lineno))[1]
    statement = text[first:last].lstrip(" ")
    start = last - len(statement)
    tree = try_parse(statement)
    if tree is None or list(map(ast.dump, tree.body)) != [ast.dump(node)]:
        return []  # it shares its line with other code
    own = tree.body[0]
    assert isinstance(own, ast.ImportFrom)
    spans = {alias: _span(statement, twin) for alias, twin in zip(node.names, own.names, strict=True)}
    modules = {alias: moves[alias].rpartition(".")[0] if alias in moves else node.module for alias in node.names}
    staying = node.module if node.module in modules.values() else modules[node.names[0]]
    splices = [Splice(*spans[alias], _spelled(alias, moves[alias])) for alias in moves if modules[alias] == staying]
    if staying != node.module:
        module = re.compile(r"from[\s\\]+([\w.]+)").match(statement)
        splices += [Splice(*module.span(1), staying or "")] if module else []
    for leaves, run in itertools.groupby(node.names, lambda alias: modules[alias] != staying):
        if leaves:
            splices += _removal(statement, [spans[alias] for alias in run])
    leaving = [alias for alias in node.names if modules[alias] != staying]
    lines = (f"from {modules[alias]} import {_spelled(alias, moves[alias])}" for alias in leaving)
    added = [f"\n{text[first:start]}{line}" for line in lines]
    after = try_parse(apply(statement, splices))
    kept = [alias.asname or alias.name for alias in node.names if alias not in leaving]
    if after is None or kept != [new.asname or new.name for new in ast.walk(after) if isinstance(new, ast.alias)]:
        return []
    shifted = [Splice(start + splice.start, start + splice.end, splice.text) for splice in splices]
    return [*shifted, insertion(last, "".join(added))] if added else shifted


def _spelled(alias: ast.alias, dotted: str) -> str:
    name, bound = dotted.rpartition(".")[2], alias.asname or alias.name
    return name if name == bound else f"{name} as {bound}"


def _span(text: str, node: ast.alias) -> tuple[int, int]:
    def offset(line: int, column: int) -> int:
        start = line_start(text, line)
        return start + len(text[start:].encode()[:column].decode())  # the parser counts bytes

    return offset(node.lineno, node.col_offset), offset(node.end_lineno or 0, node.end_col_offset or 0)


def _removal(statement: str, spans: list[tuple[int, int]]) -> list[Splice]:
    """Take out neighbouring names with their commas, and any line that they leave empty. Comments stay."""
    splices = []
    for start, end in spans:
        comma = re.compile(r" *, *").match(statement, end)
        first, last = line_around(statement, start)
        end = comma.end() if comma else end
        is_alone = not (statement[first:start].strip() or statement[end:last].strip())
        splices.append(Splice(first, last + 1) if is_alone else Splice(start, end))
    if not comma and (before := re.search(r", *\Z", statement[: spans[0][0]])):
        splices.append(Splice(*before.span()))
    return splices
