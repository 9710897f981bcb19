"""The part of librosa.output that writes sound."""

from importlib import import_module
from typing import Any


def write_wav(path: Any, y: Any, sr: int, norm: bool = False) -> None:
    util = import_module("librosa.util")
    util.valid_audio(y)
    samples = util.normalize(y, axis=None) if norm else y
    is_stereo = samples.ndim > 1 and len(samples) == 2
    import_module("scipy.io.wavfile").write(path, sr, samples.T if is_stereo else samples)
