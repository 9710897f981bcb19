"""Parse Python that may be broken, or newer than the running interpreter.

Every interpreter parses with the grammar of the oldest that envforge runs on, so all see the same tree. Newer syntax
is first rewritten as older syntax that uses the same names, on the same lines and at the same columns.
"""

from __future__ import annotations

import ast
import importlib.util
import re
import symtable
import warnings
from collections.abc import Iterator
from typing import NamedTuple

_GRAMMAR = (3, 10)
_QUOTE = r"""(?:(?<!\w)(?P<prefix>(?i:r?[bft]|[bft]?r|u)))?(?P<quote>'''|\"\"\"|'|")"""
_STRING_OR_COMMENT = re.compile(rf"#.*|{_QUOTE}")
_IN_FIELD = re.compile(rf"#.*|{_QUOTE}|[()\[\]{{}}:]")
_BRACKET = re.compile(r"[\[\]]")
_GENERIC = re.compile(r"(?m)^[ \t]*(?:(?:async +)?def|class|type) +\w+ *(?=\[)")
_TYPE_ALIAS = re.compile(r"(?m)^([ \t]*)type +(\w+)[ \\\n]*=(?!=) ?")
_NEW_STAR = re.compile(r"(?m)(?:^[ \t]*except *|\w\[(?:[^\[\]()\n]*, *)?|\*\w+: *)(\*)(?!\*)")
_UNBRACKETED_ERRORS = re.compile(r"(?m)^[ \t]*except +[\w.]+(?: *, *[\w.]+)+ *:")
_STRING = rb"""
    QQQ [^Q\\]* (?: (?: \\. | Q(?!QQ) ) [^Q\\]* )* (?: QQQ | \Z )
    | Q(?!QQ) [^Q\\\n]* (?: \\. [^Q\\\n]* )* (?: Q | (?=\n) | \Z )
"""
_FUNCTION = re.compile(
    rb"""
    LITERAL  # so that a `def` inside a string is passed over
    | (?P<signature>
        \n (?P<indent>[ \t]*) def[ ]
        (?: LITERAL | [^'"\#\n] | \n(?=(?P=indent)[ \t)]) ){1,4000}?
        :[ \t]* (?:\#[^\n]*)? \r?(?=\n)
      )
      (?P<body> (?: [^'"\#\n\\]+ | LITERAL | \\\r?\n | \n(?= (?P=indent)[ \t] | [ \t]*[\#\r\n] ) )+ )
    """.replace(b"LITERAL", rb"%b | %b | \#[^\n]*(?=\n)" % (_STRING.replace(b"Q", b"'"), _STRING.replace(b"Q", b'"'))),
    re.VERBOSE | re.DOTALL,
)


def try_parse(source: str | bytes) -> ast.Module | None:
    """The syntax tree, or None if the source is not Python 3."""
    if tree := _parse(source):
        return tree
    try:
        text = importlib.util.decode_source(source) if isinstance(source, bytes) else source
        older = _in_older_syntax(text)
    except (SyntaxError, ValueError, LookupError, RecursionError):
        return None
    return _parse(older) if older != text else None


def parse_without_bodies(source: bytes) -> ast.Module | None:
    """Like `try_parse`, with `pass` on the last line of each function, in place of its body.

    Importing a library runs few of its functions, and building their trees would take most of an inspection's time.
    """

    def emptied(found: re.Match[bytes]) -> bytes:
        if not found["body"]:
            return found[0]
        return b"%b%b%b\tpass" % (found["signature"], b"\n" * found["body"].count(b"\n"), found["indent"])

    return try_parse(_FUNCTION.sub(emptied, source)) or try_parse(source)


def parse_function(source: bytes, first_line: int, last_line: int) -> ast.FunctionDef | None:
    """The function on these lines, with its body and without its decorators. None if it does not parse."""
    text = "\n".join([*importlib.util.decode_source(source).split("\n")[first_line - 1 : last_line], ""])
    tree = try_parse(("" if text.startswith("def") else "if True:") + "\n" * (first_line - 1) + text)
    return next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None) if tree else None


def is_python(source: bytes) -> bool:
    """Whether all of the source is Python 3. That is quicker to tell than to build its tree."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return bool(symtable.symtable(source, "", "exec"))  # type: ignore[arg-type]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return try_parse(source) is not None


def _parse(source: str | bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # other people's invalid escapes are not envforge's to report
            return ast.parse(source, feature_version=_GRAMMAR)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class _Literal(NamedTuple):
    """A string or a comment."""

    start: int
    end: int
    nested: list[_Literal]  # the strings and comments in the fields of an f-string


def _in_older_syntax(text: str) -> str:
    """Raises SyntaxError for a string or a bracket that is never closed."""
    text = _edited(text, list(_string_edits(text)))
    text = _edited(text, list(_type_parameter_edits(text)))
    return _edited(text, sorted(_statement_edits(text)))


def _edited(text: str, edits: list[_Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in edits:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def _blank(text: str) -> str:
    """Spaces and continued lines that fill the same room. The parser counts columns in bytes."""
    return "\\\n".join(" " * len(line.encode(errors="replace")) for line in text.split("\n"))


def _only_code(text: str) -> str:
    """`text` with an underscore for each character of a string, and a space for each of a comment."""
    literals = ((start, end, " " if text[start] == "#" else "_") for start, end, _ in _literals(text))
    return _edited(text, [_Edit(start, end, filler * (end - start)) for start, end, filler in literals])


def _string_edits(text: str) -> Iterator[_Edit]:
    """A t-string (3.14) becomes an f-string. An f-string of 3.12 loses its inner strings, or else all its content."""
    for start, end, nested in _literals(text):
        spelling = text[start:end]
        if re.match(r"(?i)r?[ft]", spelling) and not _parse(spelling):
            inner = [
                _Edit(first - start, last - start, "0" + _blank(text[first + 1 : last])) for first, last, _ in nested
            ]
            simpler = re.sub(r"(?i)^(r?)t", r"\1f", _edited(spelling, inner))
            yield _Edit(start, end, simpler if _parse(simpler) else f'"{_blank(spelling[1:-1])}"')


def _type_parameter_edits(text: str) -> Iterator[_Edit]:
    """Drop the `[T]` of a generic function, class or alias (3.12)."""
    code, end = _only_code(text), 0
    while generic := _GENERIC.search(code, end):
        depth = 0
        for bracket in _BRACKET.finditer(code, generic.end()):
            depth += 1 if bracket[0] == "[" else -1
            if not depth:
                end = bracket.end()
                yield _Edit(generic.end(), end, _blank(text[generic.end() : end]))
                break
        else:
            raise SyntaxError("a bracket is never closed")


def _statement_edits(text: str) -> Iterator[_Edit]:
    """For `type X = ...` (3.12), for `except*`, `x[*y]` and `*args: *Ts` (3.11), for `except A, B:` (3.14), and for
    an argument called `async` (until 3.6).
    """
    code = _only_code(text)
    for keyword in re.finditer(r"\basync(?= *=)", code):
        yield _Edit(*keyword.span(), "ASYNC")
    for alias in _TYPE_ALIAS.finditer(code):  # its value is evaluated only on demand, as a lambda's is
        line_ends = "\\\n" * alias[0].count("\n")
        yield _Edit(*alias.span(), f"{alias[1]}{alias[2]}=lambda:{line_ends}".ljust(len(alias[0])))
    for star in _NEW_STAR.finditer(code):
        yield _Edit(*star.span(1), " ")
    for handler in _UNBRACKETED_ERRORS.finditer(code):
        yield _Edit(*handler.span(), handler[0].replace(",", "|"))


def _literals(text: str) -> Iterator[_Literal]:
    position = 0
    while opening := _STRING_OR_COMMENT.search(text, position):
        literal = _literal(text, opening)
        yield literal
        position = literal.end


def _literal(text: str, opening: re.Match[str]) -> _Literal:
    """The string or comment that starts with `opening`."""
    quote, position = opening["quote"], opening.end()
    if not quote:
        return _Literal(*opening.span(), [])
    has_fields = bool({"f", "t"} & set((opening["prefix"] or "").lower()))
    special = re.compile(rf"(?s)\\[^{{]|{quote}" + (r"|\{\{|\{" if has_fields else ""))
    nested: list[_Literal] = []
    while found := special.search(text, position):
        if found[0] == quote:
            return _Literal(opening.start(), found.end(), nested)
        position = _field_end(text, found.end(), nested) if found[0] == "{" else found.end()
    raise SyntaxError("a string is never closed")


def _field_end(text: str, position: int, nested: list[_Literal]) -> int:
    """Where the f-string field that is open at `position` ends. Adds its strings and comments to `nested`."""
    depth = 0
    while found := _IN_FIELD.search(text, position):
        token, position = found[0], found.end()
        if found["quote"] or token.startswith("#"):
            nested.append(_literal(text, found))
            position = nested[-1].end
        elif not depth and token == "}":
            return position
        elif not depth and token == ":":
            return _format_end(text, position, nested)
        else:
            depth += (token in "([{") - (token in ")]}")
    raise SyntaxError("a field is never closed")


def _format_end(text: str, position: int, nested: list[_Literal]) -> int:
    """Like `_field_end`, after the colon, where only braces mean anything."""
    while brace := re.compile(r"[{}]").search(text, position):
        if brace[0] == "}":
            return brace.end()
        position = _field_end(text, brace.end(), nested)
    raise SyntaxError("a field is never closed")
