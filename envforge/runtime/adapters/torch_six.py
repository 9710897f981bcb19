"""`torch._six`, which torch 2.0 removed."""

import builtins
import collections.abc
import io
import math
import queue  # noqa: F401 (it was imported from here)
import sys

PY2, PY3, PY37 = False, True, sys.version_info[:2] >= (3, 7)
inf, nan = math.inf, math.nan
int_classes, string_classes = int, (str, bytes)
container_abcs = collections.abc
imap = map
FileNotFoundError = builtins.FileNotFoundError
StringIO = io.StringIO


def with_metaclass(meta: type, *bases: type) -> object:
    """A stand-in for a class's bases that also gives it a metaclass."""
    return meta("WithMetaclass", bases, {})
