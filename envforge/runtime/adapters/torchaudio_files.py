"""Reading and writing audio files as torchaudio's soundfile backend did."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
from typing import Any

import torch

from ..trial.patching import Function

__path__: list[str] = []  # it stands in for the package `torchaudio.backend`

# By libsndfile's subtypes: the bits of a sample, and torchaudio's name for the encoding.
_SUBTYPES = {
    "PCM_S8": (8, "PCM_S"),
    "PCM_U8": (8, "PCM_U"),
    "PCM_16": (16, "PCM_S"),
    "PCM_24": (24, "PCM_S"),
    "PCM_32": (32, "PCM_S"),
    "FLOAT": (32, "PCM_F"),
    "DOUBLE": (64, "PCM_F"),
    "ULAW": (8, "ULAW"),
    "ALAW": (8, "ALAW"),
    "VORBIS": (0, "VORBIS"),
}
_DTYPES = {"PCM_16": "int16", "PCM_32": "int32", "FLOAT": "float32", "DOUBLE": "float64"}
_DEFAULT_BITS = {"PCM_S": 32, "PCM_U": 8, "PCM_F": 32, "ULAW": 8, "ALAW": 8}
_chosen = {"backend": "soundfile"}


@dataclasses.dataclass
class AudioMetaData:
    sample_rate: int
    num_frames: int
    num_channels: int
    bits_per_sample: int
    encoding: str


def list_audio_backends() -> list[str]:
    return ["soundfile"]


def set_audio_backend(backend: str) -> None:
    """It has had no effect since torchaudio 2.1."""
    _chosen["backend"] = backend


def get_audio_backend() -> str:
    return _chosen["backend"]


def info(uri: Any, format: Any = None, buffer_size: int = 4096, backend: Any = None) -> AudioMetaData:
    import soundfile

    found = soundfile.info(uri)
    bits, encoding = _SUBTYPES.get(found.subtype, (0, "UNKNOWN"))
    encoding = "FLAC" if found.format == "FLAC" else encoding
    return AudioMetaData(found.samplerate, found.frames, found.channels, bits, encoding)


def load(
    uri: Any,
    frame_offset: int = 0,
    num_frames: int = -1,
    normalize: bool = True,
    channels_first: bool = True,
    format: Any = None,
    buffer_size: int = 4096,
    backend: Any = None,
) -> tuple[Any, int]:
    import soundfile

    with soundfile.SoundFile(uri) as file:
        dtype = "float32" if normalize or file.format != "WAV" else _DTYPES.get(file.subtype)
        if dtype is None:
            raise ValueError(f"Unsupported subtype: {file.subtype}")
        file.seek(min(frame_offset, file.frames))
        wave = torch.from_numpy(file.read(num_frames, dtype, always_2d=True))
        return wave.t() if channels_first else wave, file.samplerate


def save(
    uri: Any,
    src: Any,
    sample_rate: int,
    channels_first: bool = True,
    format: str | None = None,
    encoding: str | None = None,
    bits_per_sample: int | None = None,
    buffer_size: int = 4096,
    backend: Any = None,
    compression: Any = None,
) -> None:
    import soundfile

    if src.ndim != 2:
        raise ValueError(f"Expected 2D Tensor, got {src.ndim}D.")
    kind = (format or os.fspath(uri).rpartition(".")[2]).upper()
    subtype = None
    if kind == "WAV":
        subtype = _wav_subtype(src, encoding, bits_per_sample)
    elif kind == "FLAC" and bits_per_sample:
        subtype = "PCM_S8" if bits_per_sample == 8 else f"PCM_{bits_per_sample}"
    soundfile.write(uri, (src.t() if channels_first else src).numpy(), sample_rate, subtype, format=kind)


def _wav_subtype(wave: Any, encoding: str | None, bits: int | None) -> str:
    if not (encoding or bits):
        bits, encoding = 8 * wave.element_size(), "PCM_F" if wave.is_floating_point() else None
    encoding = encoding or ("PCM_U" if bits == 8 else "PCM_S")
    for subtype, meaning in _SUBTYPES.items():
        if meaning == (bits or _DEFAULT_BITS.get(encoding), encoding):
            return subtype
    raise ValueError(f"wav does not support {encoding} with {bits} bits.")


def without_torchcodec(function: Function) -> Function:
    """Where torchcodec is installed, it is used, since it reads more formats. But it cannot give integers."""
    has_torchcodec = importlib.util.find_spec("torchcodec") is not None
    replacement: Function = load if function.__name__ == "load" else save

    def call(*arguments: Any, **given: Any) -> Any:
        path = [given.pop("filepath")] if "filepath" in given else []  # its name until 2.1
        chosen = function if has_torchcodec and given.get("normalize", True) else replacement
        return chosen(*path, *arguments, **given)

    return call
