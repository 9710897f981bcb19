"""Read a file as text or TOML, and keep credentials out of what is shown."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli

from envforge.core.errors import InputError, Origin

MIB = 1024 * 1024
MAX_TEXT_BYTES = 8 * MIB
MAX_NOTEBOOK_BYTES = 256 * MIB
# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CODING_LINE = re.compile(rb"\A(?:[^\r\n]*(?:\r\n|\r|\n))??[ \t]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)")
_ARCHIVE_MAGIC = (b"PK\x03\x04", b"\x1f\x8b", b"%PDF-", b"\x89PNG")
_ODD_SPACE = re.compile(r"[\t\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u2060\ufeff]")
_SECRET_PARAMETER = re.compile(r"(?i)([?&][\w-]*(?:token|key|sig|signature|secret|password|credential|auth)=)[^&#\s]+")


@dataclass(frozen=True)
class Decoded:
    """A file's text, with its original line ends, and the way to write it back."""

    text: str
    encoding: str = "utf-8"
    bom: bytes = b""

    def encode(self, new_text: str) -> bytes:
        """Encode as the original was. A character that its encoding lacks becomes `?`."""
        return self.bom + new_text.encode(self.encoding, errors="replace")


def decode(data: bytes, file: str) -> Decoded:
    """Decode by the BOM, the pattern of zero bytes, a PEP 263 coding line, UTF-8 or cp1252, in that order."""
    bom, encodings = _likely_encodings(data)
    for encoding in encodings:
        try:
            text = data[len(bom) :].decode(encoding)
        except (UnicodeError, LookupError):
            continue
        if "\0" not in text:
            return Decoded(text, encoding, bom)
    raise InputError(
        "not-text",
        "this is binary data, or text in a mix of encodings",
        hint="save it as plain UTF-8 text; PowerShell's `>>` appends UTF-16 to a file of any encoding",
        origin=Origin(file),
    )


def _likely_encodings(data: bytes) -> tuple[bytes, list[str]]:
    if data.startswith(_ARCHIVE_MAGIC):
        return b"", []
    for bom, encoding in _MARKS:
        if data.startswith(bom):
            return bom, [encoding]
    if b"\0" in data:
        return b"", _wide_encodings(data[:4096])
    declared = _CODING_LINE.match(data[:4096])
    # latin-1 covers the five bytes that cp1252 leaves undefined.
    fallbacks = ["utf-8", "cp1252", "latin-1"]
    if declared and _keeps_ascii(name := declared[1].decode()):
        return b"", [name, *fallbacks]
    return b"", fallbacks


def _keeps_ascii(encoding: str) -> bool:
    """A coding line that was read as ASCII cannot truthfully name an encoding that spells ASCII differently."""
    try:
        return b"# coding".decode(encoding) == "# coding"
    except (UnicodeError, LookupError):
        return False


def _wide_encodings(head: bytes) -> list[str]:
    """In mostly ASCII text, UTF-16 and UTF-32 leave zero bytes at fixed places in each unit."""
    for encoding, width, zeros in (
        ("utf-32-le", 4, (2, 3)),
        ("utf-32-be", 4, (0, 1)),
        ("utf-16-le", 2, (1,)),
        ("utf-16-be", 2, (0,)),
    ):
        columns = [head[place::width] for place in zeros]
        if all(column.count(0) > len(column) / 2 for column in columns):
            return [encoding]
    return []


def normalise_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def plain_spaces(text: str) -> str:
    """Undo what web pages and word processors do to spaces."""
    return _INVISIBLE.sub("", _ODD_SPACE.sub(" ", text))


def redacted(text: str) -> str:
    """`text` without the user, the password or a secret query parameter of any URL in it."""
    return _SECRET_PARAMETER.sub(r"\1****", without_credentials(text))


def check_size(size: int, file: str, limit: int = MAX_TEXT_BYTES) -> None:
    if size > limit:
        raise InputError(
            "input-too-large",
            f"this input is larger than the limit of {limit // MIB} MiB",
            hint="check that it is the right file",
            origin=Origin(file),
        )


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Read a file or a pipe, never more than `limit` bytes of it."""
    origin = Origin(str(path))
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError("file-not-found", "no such file", hint=missing_file_hint(path), origin=origin) from None
    except IsADirectoryError:
        raise InputError("not-a-file", "this is a folder", hint="name a file inside it", origin=origin) from None
    except OSError as error:
        raise InputError("file-unreadable", f"cannot read this file: {error.strerror}", origin=origin) from None
    check_size(len(data), str(path), limit)
    return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a text file in any common encoding. Every line end becomes `\\n`."""
    return normalise_newlines(decode(read_bytes(path, limit), str(path)).text)


def missing_file_hint(path: Path) -> str:
    import difflib

    try:
        names = {entry.name.lower(): entry.name for entry in sorted(path.parent.iterdir())}
    except OSError:
        names = {}
    close = difflib.get_close_matches(path.name.lower(), names, n=1, cutoff=0.75)
    return f"did you mean {path.parent / names[close[0]]}?" if close else "check the path and the current folder"


def parse_toml(text: str, file: str, *, first_line: int = 1) -> dict[str, Any]:
    """Parse TOML that starts at `first_line` of `file`."""
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise InputError(
            "invalid-toml",
            f"this is not valid TOML: {error.msg}",
            hint="check the quotes and brackets on this line",
            origin=Origin(file, error.lineno + first_line - 1),
        ) from error
    except RecursionError as error:
        raise InputError("invalid-toml", "this TOML is nested too deeply", origin=Origin(file)) from error


def without_credentials(text: str) -> str:
    """Drop the user and password of every URL in `text`. An ssh URL keeps its user, which is no secret."""
    text = re.sub(r"(?i)(ssh://[^\s/:@]+):[^\s/]*@", r"\1@", text)
    return re.sub(r"(?i)((?:https?|ftp|socks5h?)://)[^\s/]*@", r"\1", text)
