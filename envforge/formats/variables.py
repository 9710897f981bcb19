"""The variables of a notebook whose value is plain from its text. Any other stays unexpanded."""

from __future__ import annotations

import re

Variables = dict[str, str | None]  # None: set, but to a value that only running would show

_STRING = r"""(?:"([^"\\]*)"|'([^'\\]*)')"""
_PYTHON_LITERAL = re.compile(rf"([A-Za-z_]\w*) *(?:: *str *)?= *{_STRING} *(?:#.*)?")
_ENVIRONMENT = re.compile(rf"""os\.environ\[["'](\w+)["']\] *= *(?:{_STRING} *(?:#.*)?|[^=].*)""")
_ENVIRONMENT_MAGIC = re.compile(r"%(?:set_)?env +(\w+)(?: *= *| +)(.*)")
_BOUND_NAMES = re.compile(
    r"(?:^|[;:] ?)([\w, ()]{1,200}?)(?:: *\w+ *)?\+?=(?!=)|\bfor ([\w, ()]{1,200}?) in |\bas (\w+)"
)
_PYTHON_REFERENCE = re.compile(r"\{(\w+)\}|\$(\w+)(?![\w.])")
_SHELL_REFERENCE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_SHELL_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)")


def note_python(line: str, python: Variables, environment: Variables, *, conditional: bool) -> None:
    """Record what a line of IPython assigns. One inside a block may never run, so its value is unknown."""
    if match := _PYTHON_LITERAL.fullmatch(line):
        python[match[1]] = None if conditional else match[2] or match[3] or ""
    elif match := _ENVIRONMENT.fullmatch(line):
        environment[match[1]] = None if conditional else match[2] or match[3]
    elif match := _ENVIRONMENT_MAGIC.fullmatch(line):
        environment[match[1]] = None if conditional else expand_python(match[2], python)
    elif python and not line.startswith(("#", "!", "%")):
        for names in _BOUND_NAMES.findall(line):
            python.update(dict.fromkeys(python.keys() & re.findall(r"\w+", " ".join(names))))


def note_shell(words: list[str], environment: Variables) -> None:
    """Record `NAME=VALUE` and `export NAME=VALUE`. Two values may be two branches of an `if`, so neither counts."""
    words = [word for word in words if word not in ("export", "then", "else", "do")]
    found = assignments(words)
    if len(found) == len(words):
        for name, value in found.items():
            environment[name] = value if environment.get(name, value) == value else None


def assignments(words: list[str]) -> Variables:
    return {match[1]: match[2] for word in words if (match := _SHELL_ASSIGNMENT.fullmatch(word))}


def expand_python(line: str, python: Variables) -> str:
    """IPython puts `{name}` and `$name` into the line before the shell sees it."""
    return _expand(_PYTHON_REFERENCE, line, python)


def expand_shell(word: str, environment: Variables) -> str:
    return _expand(_SHELL_REFERENCE, word, environment)


def _expand(reference: re.Pattern[str], text: str, variables: Variables) -> str:
    def value(match: re.Match[str]) -> str:
        known = variables.get(match[1] or match[2])
        # The bound on length stops values that are built from each other from growing without end.
        return match[0] if known is None or len(known) > 2000 else known

    return reference.sub(value, text)
