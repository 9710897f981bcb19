"""Names that Python removed, and that have no equal in later releases."""

from typing import Any


def format_by_value(member: Any, specification: str) -> str:
    return format(member.value, specification)
