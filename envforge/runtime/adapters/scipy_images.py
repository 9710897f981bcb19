"""The image functions of scipy.misc. They stretch any array that is not of bytes over 0 to 255."""

from importlib import import_module
from typing import Any

numpy, Image = import_module("numpy"), import_module("PIL.Image")

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "cubic": 3}


def bytescale(data: Any, cmin: Any = None, cmax: Any = None, high: int = 255, low: int = 0) -> Any:
    if data.dtype == numpy.uint8:
        return data
    least, most = data.min() if cmin is None else cmin, data.max() if cmax is None else cmax
    if most < least or not 0 <= low <= high <= 255:
        raise ValueError("bytescale() needs cmin <= cmax, and 0 <= low <= high <= 255")
    stretched = (data - numpy.asarray(least).item()) * ((high - low) / float(most - least or 1)) + low
    return (stretched.clip(low, high) + 0.5).astype(numpy.uint8)


def toimage(
    arr: Any,
    high: int = 255,
    low: int = 0,
    cmin: Any = None,
    cmax: Any = None,
    *,
    mode: Any = None,
    channel_axis: Any = None,
) -> Any:
    data = numpy.asarray(arr)
    if data.ndim == 2 and mode == "F":
        return Image.fromarray(data.astype(numpy.float32))
    if data.ndim == 2 and mode in (None, "L"):
        return Image.fromarray(bytescale(data, cmin, cmax, high, low))
    if data.ndim != 3 or not {3, 4} & set(data.shape):
        raise ValueError(f"cannot make an image of mode {mode} from an array of shape {data.shape}")
    axis = data.shape.index(3 if 3 in data.shape else 4) if channel_axis is None else channel_axis
    pixels = numpy.moveaxis(bytescale(data, cmin, cmax, high, low), axis, 2)
    height, width, channels = pixels.shape
    modes = {3: ("RGB", "YCbCr"), 4: ("RGBA", "CMYK")}.get(channels, ())
    if not modes or mode not in (None, *modes):
        raise ValueError(f"cannot make an image of mode {mode} from {channels} channels")
    return Image.frombytes(mode or modes[0], (width, height), pixels.tobytes())


def imread(name: Any, flatten: bool = False, mode: Any = None) -> Any:
    image = Image.open(name)
    if mode is None and image.mode == "P":
        mode = "RGBA" if "transparency" in image.info else "RGB"
    if mode not in (None, image.mode):
        image = image.convert(mode)
    if flatten or image.mode == "1":
        image = image.convert("F" if flatten else "L")
    return numpy.array(image)


def imsave(name: Any, arr: Any, format: Any = None) -> None:
    toimage(arr, channel_axis=2).save(name, format)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: Any = None) -> Any:
    """`size` is a percentage, a fraction, or the rows and columns."""
    image = toimage(arr, mode=mode)
    if isinstance(size, (int, numpy.signedinteger)):
        size = size / 100
    if isinstance(size, (float, numpy.floating)):
        size = int(image.height * size), int(image.width * size)
    return numpy.array(image.resize((size[1], size[0]), _FILTERS[interp]))
