"""The user's code as plain syntax, for questions about the values in a call that `Code` does not keep."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from envforge.analysis.code.cells import parse_cell
from envforge.core.errors import Origin
from envforge.core.requirements import Program

_MAX_DEPTH = 100  # `ast.unparse` recurses, and generated code can nest without limit


class CallNode(NamedTuple):
    name: str  # dotted, with import aliases undone; "?" stands for an owner that has no name
    node: ast.Call
    origin: Origin


class CodeTree:
    """All the programs as one, without regard to scope or order."""

    def __init__(self, programs: Iterable[Program]) -> None:
        self.nodes: list[ast.AST] = []
        self.classes: set[str] = set()  # those that the code defines
        self.imported: set[str] = set()  # top-level modules
        self.assigned: dict[str, list[ast.expr]] = defaultdict(list)  # by variable; `x[key] =` counts for x
        self._aliases: dict[str, str] = {}
        calls: list[tuple[ast.Call, Origin]] = []
        for program in programs:
            for number, source in program.cells:
                statements = (each for each in parse_cell(source).statements if _is_shallow(each))
                for node in (node for statement in statements for node in ast.walk(statement)):
                    self._take(node)
                    if isinstance(node, ast.Call):
                        calls.append((node, Origin(program.file, node.lineno, number)))
        self.calls = [CallNode(self.name_of(node.func), node, origin) for node, origin in calls]

    def name_of(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self.name_of(node.value)}.{node.attr}"
        return self._aliases.get(node.id, node.id) if isinstance(node, ast.Name) else "?"

    def _take(self, node: ast.AST) -> None:
        self.nodes.append(node)
        if isinstance(node, ast.Import):
            self._aliases.update({each.asname: each.name for each in node.names if each.asname})
            self.imported.update(each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            self._aliases.update({each.asname or each.name: f"{node.module}.{each.name}" for each in node.names})
            self.imported.add(node.module.partition(".")[0])
        elif isinstance(node, ast.ClassDef):
            self.classes.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                variable = target.value if isinstance(target, ast.Subscript) else target
                self.assigned[ast.unparse(variable)].append(node.value)


def _is_shallow(statement: ast.stmt) -> bool:
    level: list[ast.AST] = [statement]
    for _ in range(_MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return True
    return False
