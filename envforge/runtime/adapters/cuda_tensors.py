"""Put the tensors and modules that are meant for CUDA on the stand-in's device.

These are plain wrappers. A TorchFunctionMode needs torch 1.13, holds for one thread, and slows every operation.
"""

import functools
import importlib
import inspect
import sys
from typing import Any

from ..trial.patching import Function, replace
from .cuda_callers import INSISTS, attitude, is_project

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_strided eye full full_like
    hamming_window hann_window kaiser_window linspace logspace normal ones ones_like rand rand_like randint randint_like
    randn randn_like randperm range scalar_tensor sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices
    zeros zeros_like
"""
_METHODS = ("new", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros")
_KINDS = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def change_tensors(torch: Any, stand_in: Any) -> None:
    tensors = _Tensors(torch, stand_in)
    tensors.change_factories()
    tensors.change_moves()
    tensors.change_types()
    tensors.change_loading()
    replace("script", tensors.unscripted, torch.jit)
    stand_in.at_start.append(tensors.change_answers)


class _Tensors:
    def __init__(self, torch: Any, stand_in: Any) -> None:
        self.torch, self.stand_in, self.to = torch, stand_in, torch.Tensor.to
        # Before 2.2 the CPU has few kernels for float16, so float32 takes its place.
        release = tuple(map(int, torch.__version__.split(".")[:2]))
        self.lacks_half = stand_in.device == "cpu" and release < (2, 2)
        self.autocasts = False

    def usable(self, tensor: Any) -> Any:
        """Return a tensor that the device can compute with, whatever its precision."""
        if not self.stand_in.is_at_work or not isinstance(tensor, self.torch.Tensor):
            return tensor
        if self.lacks_half and tensor.dtype == self.torch.float16:
            return tensor.float()
        if not self.autocasts and tensor.dtype in (self.torch.float16, self.torch.bfloat16):
            # torch turns CUDA's autocast off, which does no harm until two precisions meet.
            self.autocasts = True
            replace("autocast.__init__", self.autocasting, self.torch)
        return tensor

    def autocasting(self, initialise: Function) -> Function:
        @functools.wraps(initialise)
        def call(context: Any, device_type: str, *arguments: Any, **keywords: Any) -> None:
            initialise(context, self.stand_in.place(device_type), *arguments, **keywords)

        return call

    def moved(self, tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        self.stand_in.start()
        return self.usable(self.to(tensor, self.stand_in.device))

    def placing(self, function: Function, position: int = sys.maxsize) -> Function:
        """Return `function` with the stand-in's device for CUDA, in `device=` or at that position."""
        place = self.stand_in.place

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if "device" in keywords:
                keywords["device"] = place(keywords["device"])
            elif len(arguments) > position:
                arguments = (*arguments[:position], place(arguments[position]), *arguments[position + 1 :])
            if keywords.get("pin_memory"):
                self.stand_in.start()
                keywords["pin_memory"] = False
            return self.usable(function(*arguments, **keywords))

        return call

    def change_factories(self) -> None:
        torch = self.torch
        if hasattr(torch, "set_default_device"):  # `with torch.device(...)` must list the originals, and does so once
            importlib.import_module("torch.utils._device")._device_constructors()
        builtins = getattr(torch.jit, "_builtins", torch.jit)
        register = getattr(builtins, "_register_builtin", lambda *arguments: None)  # TorchScript is being removed
        for name in _FACTORIES.split():
            if hasattr(torch, name):
                wrapper = self.placing(getattr(torch, name))
                wrapper.__module__, wrapper.__qualname__ = "torch", name  # for pickle
                register(wrapper, f"aten::{name}")
                setattr(torch, name, wrapper)
        for name in _METHODS:
            replace(name, self.placing, torch.Tensor)
        torch.Generator = _class_like(torch.Generator, self.placing(torch.Generator, 0))

    def change_moves(self) -> None:
        torch = self.torch
        torch.Tensor.cuda = functools.wraps(torch.Tensor.cuda)(lambda *given, **named: self.moved(*given, **named))
        torch.Tensor.pin_memory = lambda tensor, *given, **named: self.stand_in.start() or tensor
        for owner in (torch.Tensor, torch.nn.Module):
            owner.to = self.placing(owner.to, 1)

    def change_types(self) -> None:
        """`torch.cuda.FloatTensor` and its kin, also by name."""
        torch, on_cpu = self.torch, {}
        for name in (f"{kind}Tensor" for kind in _KINDS if hasattr(torch.cuda, f"{kind}Tensor")):
            plain = getattr(torch, name)
            typed = self.typed(name, plain)
            setattr(torch.cuda, name, typed)
            on_cpu[typed] = on_cpu[f"torch.cuda.{name}"] = plain
        convert, set_default = torch.Tensor.type, torch.set_default_tensor_type

        @functools.wraps(convert)
        def to_type(tensor: Any, dtype: Any = None, *arguments: Any, **keywords: Any) -> Any:
            if dtype in on_cpu:
                return self.moved(self.to(tensor, on_cpu[dtype].dtype))
            return convert(tensor) if dtype is None else convert(tensor, dtype, *arguments, **keywords)

        @functools.wraps(set_default)
        def set_default_type(t: Any) -> None:
            if t not in on_cpu:
                set_default(t)
                return
            torch.set_default_dtype(self.moved(on_cpu[t]()).dtype)
            if self.stand_in.device != "cpu":
                torch.set_default_device(self.stand_in.device)

        torch.Tensor.type, torch.set_default_tensor_type = to_type, set_default_type

    def typed(self, name: str, plain: Any) -> Any:
        def make(_: Any, *arguments: Any, device: Any = None, **keywords: Any) -> Any:
            return self.moved(plain(*arguments, **keywords))

        def holds(_: Any, value: Any) -> bool:
            is_tensor = isinstance(value, self.torch.Tensor) and value.dtype == plain.dtype
            return is_tensor and self.stand_in.is_at_work and is_project(sys._getframe(1))

        kind = type("tensortype", (type,), {"__call__": make, "__instancecheck__": holds})
        facts = {"dtype": plain.dtype, "layout": plain.layout, "is_cuda": True, "is_sparse": False}
        return kind(name, (), {"__module__": "torch.cuda", **facts})

    def change_loading(self) -> None:
        """Checkpoints that were saved on a GPU, and every form of `map_location`."""

        def moved(storage: Any, *arguments: Any, **keywords: Any) -> Any:
            self.stand_in.start()
            return storage if self.stand_in.device == "cpu" else storage.mps()

        def restore(storage: Any, location: str) -> Any:
            return moved(storage) if location.startswith("cuda") else None

        self.torch.serialization.register_package(19, lambda storage: None, restore)  # torch's own for CUDA is 20
        for owner in ("_StorageBase", "TypedStorage", "_TypedStorage"):
            replace(f"{owner}.cuda", lambda original: moved, self.torch.storage)

    def unscripted(self, script: Function) -> Function:
        """TorchScript would not call the wrappers, so a function of the project that names CUDA stays Python."""

        @functools.wraps(script)
        def call(obj: Any, optimize: Any = None, _frames_up: int = 0, *arguments: Any, **keywords: Any) -> Any:
            if inspect.isfunction(obj) and is_project(sys._getframe(1)):
                words = {str(word).partition(":")[0] for word in (*obj.__code__.co_names, *obj.__code__.co_consts)}
                if words & {"cuda", "is_cuda"}:
                    return obj
            return script(obj, optimize, _frames_up + 1, *arguments, **keywords)

        return call

    def change_answers(self) -> None:
        """What a tensor says of itself, once the code has asked for CUDA."""
        torch, device = self.torch, self.stand_in.device
        get_device = torch.Tensor.get_device

        def is_cuda(tensor: Any) -> bool:
            caller = sys._getframe(1)
            if not is_project(caller) or tensor.device.type != device:
                return False
            return device != "cpu" or attitude(caller, "is_cuda") == INSISTS

        torch.Tensor.is_cuda = property(is_cuda)
        torch.Tensor.get_device = lambda tensor: 0 if is_project(sys._getframe(1)) else get_device(tensor)
        torch.Tensor.record_stream = lambda tensor, stream: None
        for name in ("half", "bfloat16"):
            replace(name, self.placing, torch.Tensor)


def _class_like(original: Any, make: Function) -> Any:
    """A class that passes for a native one, whose constructor cannot be changed. Calling it calls `make`."""
    base: Any = type(original)
    like: Any

    def call(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        return make(*arguments, **keywords) if cls is like else base.__call__(cls, *arguments, **keywords)

    methods = {
        "__call__": call,
        "__instancecheck__": lambda cls, value: base.__instancecheck__(original if cls is like else cls, value),
        "__eq__": lambda cls, other: other is cls or (cls is like and other is original),
        "__hash__": lambda cls: hash(original),
    }
    like = type(base.__name__, (base,), methods)(original.__name__, (original,), {"__module__": "torch"})
    return like
