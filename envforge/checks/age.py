"""Warn when pip would install versions far newer than the project."""

from __future__ import annotations

from collections.abc import Iterator

from envforge.checks.prediction import Prediction
from envforge.core.dates import YEAR, ProjectDate
from envforge.core.errors import Origin
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.requirements import exact_version
from envforge.index.releases import release_date
from envforge.matrix.load import load_matrix

PACKAGES_SHOWN = 4


def newer_than_project(prediction: Prediction, as_of: ProjectDate, command: str, origin: Origin) -> Iterator[Finding]:
    """Only the named and the covered packages count: a newer small helper seldom breaks training."""
    matrix = load_matrix()
    pinned = {name for name, requirement in prediction.asked.items() if exact_version(requirement)}
    watched = [
        name for name in (*prediction.asked, *matrix.packages) if name not in pinned | {*matrix.stacks["current"]}
    ]
    pins = (prediction.installed[name] for name in dict.fromkeys(watched) if name in prediction.installed)
    newer = [pin for pin in pins if (release_date(pin.files) or as_of.date) - as_of.date > YEAR]
    if newer:
        shown = ", ".join(map(str, newer[:PACKAGES_SHOWN]))
        more = f" and {len(newer) - PACKAGES_SHOWN} more" if newer[PACKAGES_SHOWN:] else ""
        message = f"the project is from {as_of.date}, and pip would give it releases over a year newer: {shown}{more}"
        finding = Finding("newer-than-project", "warning", tuple(pin.name for pin in newer), message, origin=origin)
        yield finding.with_remedies([Remedy(RemedyKind.OPTION, f"lock for its own time: {command}")])
