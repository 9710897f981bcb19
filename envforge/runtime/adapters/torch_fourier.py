"""Fourier transforms from before complex tensors: a last dimension of 2 holds the real and imaginary parts."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

import torch

from ..trial.patching import Function

_WINDOW, _RETURN_COMPLEX = 3, 8  # positions among the arguments of stft that follow its input


def stft_giving_pairs(stft: Function) -> Function:
    def call(input: Any, *arguments: Any, **given: Any) -> Any:
        window = arguments[_WINDOW] if len(arguments) > _WINDOW else given.get("window")
        wanted = arguments[_RETURN_COMPLEX] if len(arguments) > _RETURN_COMPLEX else given.get("return_complex")
        if wanted is not None or input.is_complex() or (window is not None and window.is_complex()):
            return stft(input, *arguments, **given)
        return torch.view_as_real(stft(input, *arguments[:_RETURN_COMPLEX], **{**given, "return_complex": True}))

    return call


def istft_taking_pairs(istft: Function) -> Function:
    def call(input: Any, *arguments: Any, **given: Any) -> Any:
        return istft(input if input.is_complex() else _complex(input), *arguments, **given)

    torch.jit._builtins._register_builtin(call, "aten::istft")  # TorchScript knows it by identity
    return call


def make_callable(module: Any) -> None:
    """`torch.fft` was a function before it was a module."""
    module.__class__ = type("module", (types.ModuleType,), {"__call__": staticmethod(fft)})


def fft(input: Any, signal_ndim: int, normalized: bool = False) -> Any:
    return torch.view_as_real(torch.fft.fftn(_complex(input), **_over(signal_ndim, normalized))).contiguous()


def ifft(input: Any, signal_ndim: int, normalized: bool = False) -> Any:
    return torch.view_as_real(torch.fft.ifftn(_complex(input), **_over(signal_ndim, normalized))).contiguous()


def rfft(input: Any, signal_ndim: int, normalized: bool = False, onesided: bool = True) -> Any:
    transform = torch.fft.rfftn if onesided else torch.fft.fftn
    return torch.view_as_real(transform(input, **_over(signal_ndim, normalized))).contiguous()


def irfft(
    input: Any, signal_ndim: int, normalized: bool = False, onesided: bool = True, signal_sizes: Sequence[int] = ()
) -> Any:
    spectrum, over = _complex(input), _over(signal_ndim, normalized)
    *leading, last = spectrum.shape[-signal_ndim:]
    sizes = tuple(signal_sizes or (*leading, 2 * last - 1 if onesided else last))
    signal = torch.fft.irfftn(spectrum, sizes, **over).contiguous()
    if onesided or not signal.requires_grad:
        return signal
    # Only half of the spectrum gave the value, but the gradient went to all of it.
    whole = torch.fft.ifftn(spectrum, **over).real
    return signal.detach() + (whole - whole.detach())


def _complex(pairs: Any) -> Any:
    return torch.complex(*pairs.unbind(-1))


def _over(dimensions: int, normalized: bool) -> dict[str, Any]:
    return {"dim": tuple(range(-dimensions, 0)), "norm": "ortho" if normalized else "backward"}
