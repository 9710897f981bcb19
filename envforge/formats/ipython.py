"""Read and edit the installs in IPython source: a notebook's cell, or a script exported from one."""

from __future__ import annotations

import re
import shlex

from envforge.core.errors import Origin
from envforge.core.requirements import Edit
from envforge.formats.pip_command import NothingLeft, edit_command, pip_commands, read_shell
from envforge.formats.python_calls import CALL, call_end, called_source, edit_call
from envforge.formats.reading import Reading
from envforge.formats.requirements_file import edit_requirements
from envforge.formats.shell import Folders, Line, joined_lines
from envforge.formats.shell_script import note_branch, read_commands
from envforge.formats.splices import (
    NOTHING_TO_INSTALL,
    Splice,
    Unwritable,
    blanked,
    commented_out,
    continued_end,
    insertion,
    line_around,
    line_start,
)
from envforge.formats.variables import expand_python, note_python

SHELL_CELL = re.compile(r"%%(bash|sh|shell|system|sx|!|script +(\S*/)?(ba|z)?sh)( |$)")
PYTHON_CELL = re.compile(r"%%(capture|time|timeit|prun)( |$)")
_SHELL_ESCAPE = re.compile(r"(?:%time +|\w[\w, ]*= *)?(?:!!?|%(?:sx|system) )(?!=)(.*)")
# IPython also runs these magics without their `%`.
_MAGIC = re.compile(r"(?:%time +)?% *((?:pip|uv|conda|mamba|micromamba|cd)\b.*)|(pip3? +(?:-\S+ +)*(?:un)?install .*)")
WRITE_FILE = re.compile(r"""%%(?:writefile|file) +(-a +|--append +)?["']?([^"']+)["']?""")
_INSTALL_IN_CODE = re.compile(
    r"""pip3?["'], *["']install\b|^[^#]*(subprocess\.|system\(|executable|: *[!%]).*\bpip3? +install\b"""
)
STRING_OR_COMMENT = re.compile(r"""#.*|'''|\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_MAX_CALL_LINES = 30
_COLAB = r"""["'](?:google\.colab|COLAB_(?:RELEASE_TAG|GPU)?)["']"""
_COLAB_TEST = re.compile(
    r"if +(?P<not>not +)?(?:"
    rf"{_COLAB} +(?P<not_in>not +)?in +(?:sys\.modules|str\(get_ipython\(\)\)|(?:\W\W\.join\()?os\.environ[\w.()]*)"
    rf"|os\.(?:getenv|environ\.get)\({_COLAB}\)"
    r"|(?i:(?:is|in|on|is_in|running_in|using)_(?:google_)?colab)(?:\(\))?"
    r") *: *(?:#.*)?"
)
_COMMAND_PREFIX = re.compile(r" *(?:%time +|(?P<assigned>\w[\w, ]*= *)(?=[!%]))?(?:(?P<shell>!!?|%(?:sx|system) )|%)?")
# A bare `# !pip install` is how an exported script spells a live command.
REMOVED = "removed: "
# How `--embed` switches a pip command off: a whole line becomes a comment, and a part of one the shell's `:`.
_LINE_MARK, _COMMAND_MARK = "# locked by envforge: ", ": locked-by-envforge "
MARKS = re.compile(rf"(?:\bpass  |:  )?{_LINE_MARK}|{_COMMAND_MARK}")
_WRITTEN_INSTALL = re.compile(r"%pip install( ('[^'\n]*'|\w[\w.=-]*))+(?=\n)")
NO_INSTALL_LINE = "there is no install line or requirements file to add it to"


class _ColabBranches:
    """Follows the `if` and `else` lines that test for Colab."""

    def __init__(self) -> None:
        self._if_at: dict[int, bool | None] = {}  # by indent: is the latest `if` there true on Colab?

    def note(self, indent: int, text: str) -> None:
        if not re.match(r"else\b", text):
            test = _COLAB_TEST.fullmatch(text)
            self._if_at[indent] = (bool(test["not"]) == bool(test["not_in"])) if test else None

    def on_colab(self, indent: int, text: str) -> bool | None:
        """Do the lines under this one run only on Colab, or only elsewhere? None if it is no such branch."""
        holds = self._if_at.get(indent) if re.match(r"(if|else)\b", text) else None
        return None if holds is None else holds != text.startswith("else")


def read_cell(source: str, start: Origin, folders: Folders, reading: Reading, *, fixed_line: bool = False) -> Folders:
    """Read a cell that begins at `start`, and return the folders that `%cd` leaves the kernel in."""
    lines = list(joined_lines(source, start))
    first = next((at for at, line in enumerate(lines) if not (PYTHON_CELL.match(line.text) or line.text[0] == "#")), 0)
    lines = lines[first:]
    if lines and (written := WRITE_FILE.fullmatch(lines[0].text)):
        heading = lines[0].origin
        body = source.split("\n")[(heading.line or 1) - (start.line or 1) + 1 :]
        reading.write_file(folders[0] / written[2], "\n".join(body), heading, append=bool(written[1]))
        return folders
    if fixed_line:
        lines = [line._replace(origin=start) for line in lines]
    if lines and lines[0].text.startswith("%%"):
        if SHELL_CELL.match(lines[0].text):
            read_commands(lines[1:], folders, reading, dict(reading.environment))
        return folders
    return read_python(lines, folders, reading)


def read_python(lines: list[Line], folders: Folders, reading: Reading) -> Folders:
    open_string = ""
    blocks: list[Line] = []  # the lines that the current one is indented under
    branches = _ColabBranches()
    index = 0
    while index < len(lines):
        line = lines[index]
        index += 1
        if open_string:
            open_string = _string_left_open(line.text, open_string)
            continue
        if line.text.startswith("#"):
            continue
        blocks = [block for block in blocks if block.indent < line.indent]
        installs = len(reading.commands)
        text = expand_python(line.text, reading.python_variables)
        if escape := _SHELL_ESCAPE.fullmatch(text):
            read_shell(escape[1], line.origin, folders, reading)
        elif magic := _MAGIC.fullmatch(text):
            folders = read_shell(magic[1] or magic[2], line.origin, folders, reading).folders
        elif CALL.match(text) and (call := _whole_call(lines[index - 1 : index + _MAX_CALL_LINES])):
            folders = read_cell(call[0], line.origin, folders, reading, fixed_line=True)
            index += call[1] - 1
        else:
            if _INSTALL_IN_CODE.search(text[:1000]):
                reading.warn_of_unread_command(line.origin)
            open_string = _string_left_open(line.text, "")
        if len(reading.commands) > installs:
            decided = {block: branches.on_colab(block.indent, block.text) for block in blocks}
            note_branch([block for block in blocks if decided[block] is None], reading)
            if (on_colab := next((answer for answer in decided.values() if answer is not None), None)) is not None:
                reading.limit_to_platform(after=installs, on_colab=on_colab)
        branches.note(line.indent, line.text)
        note_python(line.text, reading.python_variables, reading.environment, conditional=bool(blocks))
        blocks.append(line)
    return folders


def _whole_call(lines: list[Line]) -> tuple[str, int] | None:
    """The source that the call at the start of `lines` stands for, and how many lines it takes."""
    depth = 0
    for count, line in enumerate(lines, 1):
        code = STRING_OR_COMMENT.sub("", line.text)
        depth += code.count("(") - code.count(")")
        if depth <= 0:
            source = called_source("\n".join(part.text for part in lines[:count]))
            return (source, count) if source else None
    return None


def _string_left_open(line: str, quotes: str) -> str:
    """The triple quotes still open after `line`, given those open before it."""
    position = 0
    while True:
        if quotes:
            end = line.find(quotes, position)
            if end < 0:
                return quotes
            position = end + len(quotes)
        token = STRING_OR_COMMENT.search(line, position)
        if token is None:
            return ""
        quotes = token[0] if token[0] in ("'''", '"""') else ""
        position = token.end()


def edit_cell(text: str, edit: Edit) -> list[Splice]:
    magics = [line.text for line in joined_lines(text, Origin()) if line.text.startswith("%%")]
    if edit.action == "uninstall":
        return [_uninstall_line(text, edit, magics)]
    if edit.anchor.imported:
        if any(map(WRITE_FILE.fullmatch, magics)):
            raise Unwritable(NO_INSTALL_LINE)
        heading = re.match(r"(?:\s*(?:%%|#).*\n)*", text)
        start = heading.end() if heading else 0
        # One command for all, as pip overlooks the bounds of an earlier one.
        if written := _WRITTEN_INSTALL.match(text, start):
            return [insertion(written.end(), f" {shlex.quote(edit.text)}")]
        return [insertion(start, f"%pip install {shlex.quote(edit.text)}\n")]
    if any(map(WRITE_FILE.fullmatch, magics)):
        return edit_requirements(text, edit)
    return edit_statement(text, edit, in_shell=any(map(SHELL_CELL.match, magics)))


def _uninstall_line(text: str, edit: Edit, magics: list[str]) -> Splice:
    """Insert a `pip uninstall` at the end of the anchor's cell if that is shell, and else below its statement."""
    command = f"pip uninstall -y {shlex.quote(edit.text)}"
    if any(map(WRITE_FILE.fullmatch, magics)):
        raise Unwritable(NO_INSTALL_LINE)
    if any(map(SHELL_CELL.match, magics)):
        return insertion(len(text.rstrip("\n")), f"\n{command}")
    start = line_start(text, edit.anchor.origin.line)
    statement = text[start:].lstrip(" ")
    end = call_end(text, start) if CALL.match(statement) else continued_end(text, start)
    return insertion(line_around(text, end)[1], f"\n{' ' * (len(text) - start - len(statement))}%{command}")


def edit_statement(text: str, edit: Edit, *, in_shell: bool) -> list[Splice]:
    start = line_start(text, edit.anchor.origin.line)
    is_call = not in_shell and CALL.match(text[start:].lstrip(" "))
    end = call_end(text, start) if is_call else continued_end(text, start)
    try:
        if is_call:
            return edit_call(text, start, end, edit)
        return edit_line(text[start:end], start, edit, in_shell=in_shell)
    except NothingLeft:
        # It may be all that its block holds.
        stand_in = ":  " if in_shell else "pass  " if text[start] == " " else ""
        return commented_out(text, start, end, f"{stand_in}# {REMOVED}")


def edit_line(line: str, offset: int, edit: Edit, *, in_shell: bool) -> list[Splice]:
    """Edit the pip command of one line. Raises NothingLeft only if the whole line can go."""
    escape = _COMMAND_PREFIX.match("" if in_shell else line)
    assert escape
    try:
        return edit_command(blanked(r"\\ *(\n|$)", line)[escape.end() :], offset + escape.end(), edit)
    except NothingLeft as left:
        opens_block = re.match(r" *(if|then|elif|else|do)\b", line)
        if left.alone and not (escape["assigned"] or opens_block):
            raise
        if in_shell or escape["shell"]:
            return [left.placeholder]
        raise Unwritable(NOTHING_TO_INSTALL) from None


def superseding(text: str, number: int) -> list[Splice]:
    """The marks that switch off the pip commands of a cell's line. There are none if more than those would be lost."""
    magics = [line.text for line in joined_lines(text, Origin()) if line.text.startswith("%%")]
    in_shell, start = any(map(SHELL_CELL.match, magics)), line_start(text, number)
    statement = text[start:].lstrip(" ")
    if any(map(WRITE_FILE.fullmatch, magics)):
        return []
    if not in_shell and CALL.match(statement):
        end = call_end(text, start)
        source = called_source(text[start:end].strip()) or ""
        is_used = re.match(r"\w+ *=", statement) or "\n" in source
        starts, is_whole = [], not is_used and pip_commands(source.lstrip("!%"))[1]
    else:
        end = continued_end(text, start)
        escape = _COMMAND_PREFIX.match("" if in_shell else text[start:end])
        assert escape
        places, is_whole = pip_commands(blanked(r"\\ *(\n|$)", text[start:end])[escape.end() :])
        starts = [start + escape.end() + place for place in places if in_shell or escape["shell"]]
        is_whole = is_whole and not escape["assigned"]
    if is_whole:
        stand_in = ":  " if in_shell else "pass  " if text[start] == " " else ""  # it may be all that its block holds
        return commented_out(text, start, end, stand_in + _LINE_MARK, _LINE_MARK)
    return [insertion(place, _COMMAND_MARK) for place in starts]
