"""What stands between a project and today's releases: the edits that its adapters and its code's bounds call for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from envforge.core.findings import ADAPTED, HELD_BY_CODE, Finding
from envforge.core.lock import LockedAdapter
from envforge.core.requirements import Bound
from envforge.core.text import shortened
from envforge.critics.adapters import AdapterUse
from envforge.matrix.adapters import adapters
from envforge.solver.solver import Solution


def adapter_edits(chosen: Sequence[LockedAdapter], uses: Sequence[AdapterUse]) -> Iterator[Finding]:
    """What would make each adapter unnecessary: the edits to the project's code in order, then its dependencies."""
    own = {(use.origin, use.adapter.id): use.adapter for use in uses if use.origin}
    for origin, adapter_id in sorted(own, key=lambda key: (key[0].file or "", key[0].cell or 0, key[0].line or 0)):
        adapter = own[origin, adapter_id]
        yield Finding(ADAPTED, "info", (adapter.package,), adapter.why, f"write {adapter.instead}", origin=origin)
    for locked in (locked for locked in chosen if locked.id in adapters()):
        adapter = adapters()[locked.id]
        reasons = [use for use in uses if use.adapter is adapter]
        if users := list(dict.fromkeys(use.user for use in reasons if not use.origin)):
            message = f"{adapter.why}, and {shortened(users)} need{'' if users[1:] else 's'} it"
            yield Finding(ADAPTED, "info", (adapter.package,), message, "take a later release, if there is one")
        elif not reasons:  # a run showed the need, or an earlier lock did
            yield Finding(ADAPTED, "info", (adapter.package,), locked.why, f"write {adapter.instead}")


def held_by_code(solution: Solution) -> Iterator[Finding]:
    """A finding for each use in the code that rules out the newest release which the user's own lines allow."""
    roots, versions = solution.problem.roots, solution.whole.versions
    for root in roots:
        name, line = root.name, root.requirement
        if not (line and line.bound and name in versions):
            continue
        own = [other for other in roots if other.name == name and not (other.requirement and other.requirement.bound)]
        for newest in solution.catalog.newest(name):
            is_wanted = all(newest in other.versions and not other.source for other in own if other.is_asked_for)
            if is_wanted and newest > versions[name] and newest not in root.versions:
                use, edit = _use_and_edit(line.bound)
                message = f"{use} holds {name} at {versions[name].public}, and the newest is {newest.public}"
                yield Finding(HELD_BY_CODE, "info", (name,), message, edit, origin=line.origin)


def _use_and_edit(bound: Bound) -> tuple[str, str]:
    from envforge.analysis.code.behaviour import changes

    if change := next((change for change in changes() if change.id == bound.use), None):
        return "this call", f"write {change.instead}"
    return bound.use, f"write {bound.instead}" if bound.instead else "do without it"
