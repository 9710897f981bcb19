"""What a line of code asks of another package, and the error that Python gives when the package lacks it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from envforge.core.data import read_compat

Kind = Literal[
    "import",  # a module
    "from",  # a name that is imported from a module
    "attribute",  # of a module or a class
    "field",  # an attribute of an instance
    "method",  # one that is called
    "keyword",  # of a call
    "positional",  # a call with so many arguments by position
    "override",  # a method of the user's subclass, which must take what the library passes
    "call",  # one that works only in some releases
    "raise",  # an error that the source raises beside some releases
    "require",  # a requirement that the source tests as it runs
]


def settings() -> dict[str, Any]:
    """compat/inspection.toml."""
    return read_compat("inspection.toml")


def convention(name: str) -> Any:
    return settings()["conventions"][name]


class Need(NamedTuple):
    """What one line asks of another package."""

    kind: Kind
    name: str  # dotted; for "raise", the error; for "require", the requirement
    detail: str = ""  # the keyword, the count, the override, the versions of a "call", or the error's first words
    path: str = ""  # the file inside the wheel
    line: int = 0

    @property
    def is_refusal(self) -> bool:
        """Whether the source itself stops, having looked at the versions."""
        return self.kind in ("raise", "require")

    @property
    def keyword(self) -> str | None:
        return self.detail if self.kind == "keyword" else None

    @property
    def is_of_a_signature(self) -> bool:
        return self.kind in ("keyword", "positional", "override")

    @property
    def spelled(self) -> str:
        """The name as the user would recognise it."""
        name = self.name.removesuffix(".__init__")
        if self.kind == "positional":
            return f"{name}({', '.join('_' * int(self.detail))})"
        return {"keyword": f"{name}({self.detail}=)", "override": f"an override of {name}"}.get(self.kind, name)

    @property
    def symptom(self) -> str:
        """The error that a run gives if the need is not met."""
        if self.kind == "call":
            return str(settings()["calls"][self.name]["symptom"])
        owner, _, last = self.name.removesuffix(".__init__").rpartition(".")
        of_instance = f"AttributeError: '{owner.rpartition('.')[2]}' object has no attribute '{last}'"
        return {
            "import": f"ModuleNotFoundError: No module named '{self.name}'",
            "from": f"ImportError: cannot import name '{last}' from '{owner}'",
            "attribute": f"AttributeError: '{owner}' has no attribute '{last}'",
            "field": of_instance,
            "method": of_instance,
            "positional": f"TypeError: {last}() takes fewer positional arguments than the {self.detail} given",
            "override": f"TypeError in the call of {last}()",
            "keyword": f"TypeError: {last}() got an unexpected keyword argument '{self.detail}'",
            "raise": f"{self.name}: {' '.join(self.detail.split())[:100]}".removesuffix(": "),
            "require": str(convention("requirement-symptom")).format(requirement=self.name),
        }[self.kind]
