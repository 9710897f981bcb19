"""The imghdr module, which names an image's format by its first bytes."""

import re
from typing import Any

_STARTS = {
    "jpeg": rb".{6}(JFIF|Exif)|\xff\xd8\xff\xdb",
    "png": rb"\x89PNG\r\n\x1a\n",
    "gif": rb"GIF8[79]a",
    "tiff": rb"MM|II",
    "rgb": rb"\x01\xda",
    "pbm": rb"P[14][ \t\n\r]",
    "pgm": rb"P[25][ \t\n\r]",
    "ppm": rb"P[36][ \t\n\r]",
    "rast": rb"\x59\xa6\x6a\x95",
    "xbm": rb"#define ",
    "bmp": rb"BM",
    "webp": rb"RIFF.{4}WEBP",
    "exr": rb"\x76\x2f\x31\x01",
}

tests: "list[Any]" = []  # a program may add its own


def what(file: Any, h: Any = None) -> Any:
    if h is None and not hasattr(file, "read"):
        with open(file, "rb") as opened:
            return what(opened)
    if h is None:
        position = file.tell()
        h = file.read(32)
        file.seek(position)
    known = next((name for name, start in _STARTS.items() if re.match(start, h, re.DOTALL)), None)
    return known or next(filter(None, (test(h, file) for test in tests)), None)
