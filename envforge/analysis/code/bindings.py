"""What each name means in a whole program, whatever the scope. An edit may rely on a name with only one meaning."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from envforge.analysis.code.cells import parse_cell
from envforge.analysis.syntax import try_parse
from envforge.core.errors import Origin
from envforge.core.requirements import Program


class Binding(NamedTuple):
    """An import that binds a name."""

    path: str  # what the name then stands for
    imported: str  # longer than `path` for `import a.b`
    end: Origin  # the statement's last line
    is_top_level: bool
    is_alone: bool  # on its lines


class Chain(NamedTuple):
    """An attribute of an imported name that is read, such as `np.float`."""

    written: str
    dotted: str
    origin: Origin


class Bindings:
    def __init__(self, program: Program) -> None:
        self.imports: dict[str, list[Binding]] = defaultdict(list)
        self.assigned: set[str] = set()  # bound in any other way
        self.stars: set[str] = set()
        self._attributes: list[tuple[ast.Attribute, Origin]] = []
        for number, source in program.cells:
            statements, lines = parse_cell(source).statements, source.split("\n")
            for statement in statements:
                for node in ast.walk(statement):
                    self._take(node, Origin(program.file, getattr(node, "end_lineno", 0), number), lines, statement)

    def path_of(self, name: str) -> str | None:
        """What a name stands for, if only imports of one thing bind it."""
        paths = {binding.path for binding in self.imports.get(name, ())}
        return paths.pop() if len(paths) == 1 and name not in self.assigned else None

    def binds(self, name: str) -> bool:
        return name in self.assigned or name in self.imports

    def chains(self) -> Iterator[Chain]:
        for node, origin in self._attributes:
            parts: list[str] = []
            root: ast.expr = node
            while isinstance(root, ast.Attribute):
                parts, root = [root.attr, *parts], root.value
            if isinstance(root, ast.Name) and (path := self.path_of(root.id)):
                yield Chain(".".join([root.id, *parts]), ".".join([path, *parts]), origin)

    def _take(self, node: ast.AST, end: Origin, lines: list[str], top: ast.stmt) -> None:
        match node:
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                alone = try_parse("\n".join(lines[node.lineno - 1 : node.end_lineno]).lstrip())
                is_alone = alone is not None and list(map(ast.dump, alone.body)) == [ast.dump(node)]
                module = "." * node.level + f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
                for alias in aliases:
                    name, imported = alias.asname or alias.name.partition(".")[0], module + alias.name
                    if name == "*":
                        self.stars.add(module.partition(".")[0])
                    else:
                        path = imported if module or alias.asname else name
                        self.imports[name].append(Binding(path, imported, end, node is top, is_alone))
            case ast.Attribute(ctx=ast.Load()):
                self._attributes.append((node, end))
            case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
                self.assigned.add(name)
            case _ if defined := getattr(node, "name", None) or getattr(node, "rest", None):
                if not isinstance(node, ast.alias):  # a function, a class, `except ... as` or a pattern
                    self.assigned.add(defined)
