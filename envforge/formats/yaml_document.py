"""A conda environment's YAML as PyYAML's nodes, with the place of each in the text."""

from __future__ import annotations

import bisect
import re

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.constructor import SafeConstructor

from envforge.core.errors import InputError, Origin
from envforge.core.text import plain_spaces

MAX_DEPTH = 50
MAX_ALIASED_CHARACTERS = 200_000
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
# YAML refuses these even in a comment, or takes them for line ends where an editor does not.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_ANCHOR = re.compile(r"(?:!\S*\s+)?&([\w-]+)")
# What comes before a scalar's text: its anchor and tag, and the `>` or `|` line of a block.
_SCALAR_PREFIX = re.compile(r"(?:[&!]\S*\s+)*(?:[>|].*\s*)?")


def is_null(node: Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


class YamlDocument:
    """Offsets count in `text` once its spaces are plain."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self._text = _UNPRINTABLE.sub("\ufffd", plain_spaces(text).rstrip("\x1a"))
        self._line_ends = [match.start() for match in re.finditer("\n", self._text)]
        try:
            self._check_limits()
            self.root: Node | None = yaml.compose(self._text, _LOADER)
        except yaml.MarkedYAMLError as error:
            raise self._not_yaml(error) from None

    def _check_limits(self) -> None:
        """Measure the stream of events first: deep nesting would overflow the C stack, and aliases multiply."""
        size = aliased = 0
        sizes: dict[str | None, int] = {}  # by anchor, with aliases expanded
        open_collections: list[tuple[str | None, int]] = []
        for event in yaml.parse(self._text, _LOADER):
            if isinstance(event, yaml.CollectionStartEvent):
                open_collections.append((event.anchor, size))
                size += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, size_before = open_collections.pop()
                sizes[anchor] = size - size_before
            elif isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = len(event.value) + 1
                size += sizes[event.anchor]
            elif isinstance(event, yaml.AliasEvent):
                size += sizes.get(event.anchor, 1)
                aliased += sizes.get(event.anchor, 1)
            if len(open_collections) > MAX_DEPTH:
                message = f"this YAML is nested past the limit of {MAX_DEPTH} levels"
            elif aliased > MAX_ALIASED_CHARACTERS:
                message = f"this YAML's aliases repeat more than the limit of {MAX_ALIASED_CHARACTERS} characters"
            else:
                continue
            origin = Origin(self.file, event.start_mark.line + 1 if event.start_mark else None)
            raise InputError("input-too-large", message, hint="write the packages out as a plain list", origin=origin)

    def _not_yaml(self, error: yaml.MarkedYAMLError) -> InputError:
        if conflict := re.search(r"(?m)^<{7} ", self._text):
            cause, line = "it has merge conflict markers", self._line_at(conflict.start())
        else:
            cause, mark = ", ".join(filter(None, (error.context, error.problem))), error.problem_mark
            line = self._line_at(min(mark.index, len(self._text) - 1) if mark else 0)
        hint = "check the indentation, quotes and brackets up to this line"
        origin = Origin(self.file, line)
        return InputError("invalid-environment", f"this is not valid YAML: {cause}", hint=hint, origin=origin)

    def invalid(self, message: str, node: Node, *, hint: str) -> InputError:
        return InputError("invalid-environment", message, hint=hint, origin=self.origin(node))

    def mapping(self, node: Node | None) -> dict[str, Node]:
        """A mapping's values by key, with `<<` merges applied. Any other node has none."""
        if not isinstance(node, MappingNode):
            return {}
        try:
            SafeConstructor().flatten_mapping(node)
        except (yaml.MarkedYAMLError, RecursionError):
            raise self.invalid("this `<<` cannot be merged", node, hint="write its keys out") from None
        return {key.value: value for key, value in node.value if isinstance(key, ScalarNode)}

    def items(self, node: Node, key: str) -> list[Node]:
        """The items of the list under `key`, less the empty ones."""
        if is_null(node):
            return []
        if not isinstance(node, SequenceNode):
            raise self.invalid(f"`{key}:` must be a list", node, hint="write one `- package` a line")
        return [item for item in node.value if not is_null(item)]

    def origin(self, node: Node) -> Origin:
        return Origin(self.file, self._line_at(node.start_mark.index))

    def first_line(self, node: ScalarNode) -> int:
        """The line on which a scalar's value starts."""
        if node.style in (">", "|"):
            return self._line_at(node.start_mark.index) + 1
        return self._line_at(self.text_span(node)[0])

    def _line_at(self, offset: int) -> int:
        return bisect.bisect_left(self._line_ends, offset) + 1

    def text_span(self, node: ScalarNode) -> tuple[int, int]:
        """Where a scalar's text is, with its quotes."""
        prefix = _SCALAR_PREFIX.match(self._text, node.start_mark.index, node.end_mark.index)
        assert prefix
        return prefix.end(), prefix.end() + len(self._text[prefix.end() : node.end_mark.index].rstrip())

    def item_span(self, node: ScalarNode, parent: SequenceNode) -> tuple[int, int]:
        """Where `parent` has the scalar: all of it, or the alias that stands for it."""
        if _contains(parent, node.start_mark.index):
            return node.start_mark.index, self.text_span(node)[1]
        return next(span for span in self._aliases_of(node) if _contains(parent, span[0]))

    def is_needed_by_alias(self, node: ScalarNode, parent: SequenceNode) -> bool:
        """Would taking the scalar out of `parent` leave an alias with nothing to refer to?"""
        return _contains(parent, node.start_mark.index) and bool(self._aliases_of(node))

    def dash_before(self, offset: int) -> int:
        """The `-` of the block list item at `offset`."""
        return max(start for start, _ in self._token_spans(yaml.BlockEntryToken) if start < offset)

    def end_of_key_before(self, offset: int) -> int:
        """Where the value at `offset` could start, on its key's line: after the `:` and any anchor."""
        spans = self._token_spans(yaml.ValueToken, yaml.AnchorToken, yaml.TagToken)
        return max(end for _, end in spans if end <= offset)

    def _aliases_of(self, node: Node) -> list[tuple[int, int]]:
        anchor = _ANCHOR.match(self._text, node.start_mark.index)
        if anchor is None:
            return []
        aliases = self._token_spans(yaml.AliasToken)
        return [(start, end) for start, end in aliases if self._text[start:end] == f"*{anchor[1]}"]

    def _token_spans(self, *kinds: type[yaml.Token]) -> list[tuple[int, int]]:
        tokens = yaml.scan(self._text, _LOADER)
        return [(token.start_mark.index, token.end_mark.index) for token in tokens if isinstance(token, kinds)]


def _contains(node: Node, offset: int) -> bool:
    return bool(node.start_mark.index <= offset < node.end_mark.index)
