"""A project's date: the time whose versions a lock prefers."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass, field
from typing import Literal

from envforge.core.errors import InputError

NOW = "now"
RECENT = datetime.timedelta(days=90)  # an inferred date within this changes nothing
YEAR = datetime.timedelta(days=365)

DateSource = Literal["--as-of", "lock", "notebook", "git"]


@dataclass(frozen=True)
class ProjectDate:
    date: datetime.date
    source: DateSource = field(default="lock", compare=False)  # no lock records it
    is_inferred: bool = field(default=True, compare=False)  # and not given by the user, now or for the earlier lock

    def to_json(self) -> dict[str, str]:
        return {"date": str(self.date), "source": self.source}


def today() -> datetime.date:
    return datetime.datetime.now(datetime.timezone.utc).date()


def is_recent(date: datetime.date) -> bool:
    return today() - date < RECENT


def day_of(timestamp: object) -> datetime.date | None:
    """The day at the start of an ISO 8601 time, if that is what this is."""
    try:
        return datetime.date.fromisoformat(timestamp[:10]) if isinstance(timestamp, str) else None
    except ValueError:
        return None


def parse_as_of(text: str) -> ProjectDate | None:
    """None for `now`, and for a day that has not passed."""
    if text.strip().lower() == NOW:
        return None
    date = day_of(text) if re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?", text) else None
    if date is None:
        raise InputError("usage", f"--as-of cannot be {text!r}", hint="write a date such as 2023-05-19, or now")
    return ProjectDate(date, "--as-of", is_inferred=False) if date < today() else None
