"""The arguments by which code tells a library to use a GPU, and what each becomes under the stand-in.

Each function takes the stand-in and a call's arguments by name, and returns those to change.
"""

import re
from typing import Any

from ..trial.patching import Function

_BITSANDBYTES_ADAM = re.compile(r"paged_adamw_(8|32)bit|adamw_(bnb_)?8bit")  # their steps are CUDA kernels


def _if_asked(stand_in: Any, is_asked: Any, **changes: Any) -> "dict[str, Any]":
    if not is_asked:
        return {}
    stand_in.start()
    return changes


def _process_group(stand_in: Any, given: Any) -> Any:
    device = given.get("device_id")
    is_asked = "nccl" in str(given.get("backend")).lower() or stand_in.place(device) is not device
    return _if_asked(stand_in, is_asked, backend="gloo", device_id=None, pg_options=None)


def _device_ids(stand_in: Any, given: Any) -> Any:
    is_asked = any(stand_in.place(device) is not device for device in given.get("device_ids") or ())
    return _if_asked(stand_in, is_asked, device_ids=None, output_device=None)


def _torchrun(stand_in: Any, given: Any) -> Any:
    return _if_asked(stand_in, given.get("nproc_per_node") == "gpu", nproc_per_node="1")


def _fused(stand_in: Any, given: Any) -> Any:
    return {"fused": False} if stand_in.is_at_work and given.get("fused") else {}


def _placed(name: str) -> Function:
    def rewrite(stand_in: Any, given: Any) -> Any:
        value = given.get(name)
        if isinstance(value, dict):
            return {name: {part: stand_in.place(device) for part, device in value.items()}}
        return {name: stand_in.place(value)}

    return rewrite


def _lightning(stand_in: Any, given: Any) -> Any:
    is_named = given.get("accelerator") in ("gpu", "cuda")
    changes: dict[str, Any] = {"gpus": None, "auto_select_gpus": False, "sync_batchnorm": False}
    if is_named:
        changes.update(accelerator=stand_in.device, devices=1)
    if str(given.get("precision")).startswith("16"):
        changes["precision"] = 32
    return _if_asked(stand_in, is_named or given.get("gpus") not in (None, 0, "0", "", []), **changes)


def _accelerate(stand_in: Any, given: Any) -> Any:
    is_asked = given.get("fp16") or given.get("mixed_precision") == "fp16"
    return _if_asked(stand_in, is_asked, fp16=False, mixed_precision="no")


def _training_arguments(stand_in: Any, given: Any) -> Any:
    """They are fields by now, whichever subclass or parser made the object."""
    fields = vars(given["self"])
    if not (fields.get("use_cpu") or fields.get("no_cuda")):
        precisions = ("fp16", "fp16_full_eval", "bf16", "bf16_full_eval", "tf32")
        asked: dict[str, Any] = {name: False for name in precisions if fields.get(name)}
        if _BITSANDBYTES_ADAM.fullmatch(str(getattr(fields.get("optim"), "value", fields.get("optim")))):
            asked["optim"] = "adamw_torch"
        fields.update(_if_asked(stand_in, asked, **asked))
    return {}


REQUESTS: "dict[str, Function]" = {
    "torch.distributed.run:determine_local_world_size": _torchrun,
    "torch.utils._device:DeviceContext.__init__": _placed("device"),
    "transformers.modeling_utils:PreTrainedModel.from_pretrained": _placed("device_map"),
    "transformers.training_args:TrainingArguments.__post_init__": _training_arguments,
    "accelerate.accelerator:Accelerator.__init__": _accelerate,
    "pytorch_lightning.trainer.trainer:Trainer.__init__": _lightning,
    "lightning.pytorch.trainer.trainer:Trainer.__init__": _lightning,
    "lightning.fabric.fabric:Fabric.__init__": _lightning,
    "torch.distributed.distributed_c10d:init_process_group": _process_group,
    "torch.distributed.distributed_c10d:new_group": _process_group,
    "torch.distributed.distributed_c10d:barrier": _device_ids,
    "torch.nn.parallel.distributed:DistributedDataParallel.__init__": _device_ids,
    "torch.optim.adam:Adam.__init__": _fused,
    "torch.optim.adamw:AdamW.__init__": _fused,
    "torch.jit:load": _placed("map_location"),
}
