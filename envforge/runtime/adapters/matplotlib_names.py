"""What Matplotlib removed or renamed."""

import re
import sys
from typing import Any

from ..trial.patching import Function


def tostring_rgb(canvas: Any) -> Any:
    return sys.modules["numpy"].asarray(canvas.buffer_rgba())[..., :3].tobytes()


def get_cmap(name: Any = None, lut: Any = None) -> Any:
    colors = sys.modules["matplotlib"].colormaps.get_cmap(name)
    return colors if lut is None or colors is name else colors.resampled(lut)


def with_seaborn_names(use: Function) -> Function:
    def renamed(style: Any) -> Any:
        return re.sub(r"^seaborn(?=(-[a-z]+)*$)", "seaborn-v0_8", style) if isinstance(style, str) else style

    return lambda style: use(list(map(renamed, style)) if isinstance(style, (list, tuple)) else renamed(style))


def with_projection(gca: Function) -> Function:
    def call(figure: Any, projection: Any = None) -> Any:
        if projection is None or (figure.axes and gca(figure).name == projection):
            return gca(figure)
        return figure.add_subplot(projection=projection)

    return call
