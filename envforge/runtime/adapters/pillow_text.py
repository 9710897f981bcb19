"""The sizes of text as Pillow 9 gave them: a height includes the gap above the letters."""

from typing import Any


def outline_size(
    font: Any, text: str, direction: Any = None, features: Any = None, language: Any = None, stroke_width: int = 0
) -> Any:
    left, _, right, bottom = font.getbbox(text, "L", direction, features, language)
    return right - left + 2 * stroke_width, bottom + 2 * stroke_width


def bitmap_size(font: Any, text: str, *_: Any, **__: Any) -> Any:
    return tuple(font.getbbox(text)[2:])


def textsize(draw: Any, text: str, font: Any = None, spacing: int = 4, *arguments: Any, **given: Any) -> Any:
    font = font or draw.getfont()
    if "\n" not in text:
        return font.getsize(text, *arguments, **given)
    widths = [font.getsize(line, *arguments, **given)[0] for line in text.split("\n")]
    return max(widths), len(widths) * (font.getsize("A", *arguments, **given)[1] + spacing) - spacing
