"""Which modules, functions and classes of a project its scripts reach."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from envforge.analysis.code.model import Code, Scope


@dataclass
class Reach:
    """A graph of scopes. An edge is certain unless it is under an `if`."""

    code: Code
    scripts: list[str] = field(default_factory=list)
    loads: dict[Scope, dict[str, bool]] = field(default_factory=dict)  # the files that a scope imports; is it certain?
    # For each file, the other files whose names it sees: one name, or with None all of them.
    borrows: dict[str, set[tuple[str, str | None]]] = field(default_factory=dict)

    def scopes(self, *, only_certain: bool = False) -> set[Scope]:
        queue = [Scope(script, None) for script in self.scripts]
        found = set(queue)
        while queue:
            for scope, is_certain in self._edges(queue.pop()):
                if scope not in found and (is_certain or not only_certain):
                    found.add(scope)
                    queue.append(scope)
        return found

    def _edges(self, scope: Scope) -> Iterator[tuple[Scope, bool]]:
        for name, is_certain in self.code.references.get(scope, {}).items():
            yield Scope(scope.file, name), is_certain
        for file, is_certain in self.loads.get(scope, {}).items():
            yield Scope(file, None), is_certain
        for file, borrowed in self.borrows.get(scope.file, ()) if scope.owner else ():
            if borrowed in (None, scope.owner):
                yield Scope(file, scope.owner), True
