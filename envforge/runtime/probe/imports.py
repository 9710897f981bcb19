"""The first use of each ML package."""

from __future__ import annotations

import ctypes.util
import re
import traceback

from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.verdicts import Failed, describe
from envforge.runtime.probe.versions import installed_version

# What a first fine-tuning script asks of each package. Several import lazily, so a bare import proves little.
FIRST_USE = {
    "torch": "import torch; torch.ones(1).sum()",
    "numpy": "import numpy, torch; torch.from_numpy(numpy.ones(1)).numpy()",
    "torch-xla": "import torch_xla.core.xla_model",
    "torchvision": "import torch, torchvision; torchvision.ops.box_iou(b := torch.eye(4), b); "
    "torchvision.ops.nms(b, torch.ones(4), 0.5)",
    "torchaudio": "import torchaudio",
    "torchcodec": "import torchcodec.decoders",
    "accelerate": "from accelerate import Accelerator",
    "transformers": "from transformers import AutoTokenizer, PreTrainedModel, Trainer, TrainingArguments",
    "datasets": "from datasets import Dataset, load_dataset",
    "peft": "from peft import LoraConfig, get_peft_model",
    "trl": "import trl; hasattr(trl, 'SFTTrainer')",  # absent from the first releases; a broken one raises
    "diffusers": "from diffusers import DiffusionPipeline, UNet2DModel",
    "sentence-transformers": "from sentence_transformers import SentenceTransformer",
    "evaluate": "import evaluate",
    "timm": "import timm",
    "lightning": "from lightning import Trainer",
    "pytorch-lightning": "from pytorch_lightning import Trainer",
    "bitsandbytes": "import bitsandbytes",
    "xformers": "import xformers.ops",
    "flash-attn": "import flash_attn",
    "deepspeed": "import deepspeed",
}
MAY_NEED_GPU = {"bitsandbytes", "xformers", "flash-attn", "deepspeed"}


def check_imports(plan: ProbeSettings) -> str:
    if missing := [package for package in plan.essentials() if plan.absence(package)]:
        raise Failed(f"{missing[0]} is not installed")
    imported, remarks, faults = [], [], []
    for package, statement in FIRST_USE.items():
        if plan.absence(package) or "torch" in plan.broken:
            continue
        plan.tell(importing=package)
        try:
            exec(statement, {})
            imported.append(f"{package} {installed_version(package) or ''}".strip())
        except Exception as error:
            if lacking := missing_from_machine(package, error, plan):
                remarks.append(f"{package} was skipped: it needs {lacking}")
                continue
            traceback.print_exc()
            plan.broken.append(package)
            plan.tell(broken=package)
            faults.append(f"{package}: {describe(error)}")
    if faults:
        others = f" (also failing: {', '.join(plan.broken[1:])})" if faults[1:] else ""
        raise Failed(faults[0] + others)
    if plan.libpython:
        remarks.append(f"for torch_xla to find libpython, your own runs need LD_LIBRARY_PATH={plan.libpython}")
    return "; ".join([", ".join(imported), *remarks])


def missing_from_machine(package: str, error: Exception, plan: ProbeSettings) -> str | None:
    """What this machine lacks, when that and not the environment made the import fail."""
    text = str(error)
    if "undefined symbol" in text:
        return None
    if package == "torchcodec" and "FFmpeg" in text and not ctypes.util.find_library("avutil"):
        return "FFmpeg's libraries"
    about_gpu = re.search(r"(?i)\bGPUs?\b|\bdrivers?\b|libcuda\.so|CUDA[_ ](setup|home)", text)
    return "a GPU" if package in MAY_NEED_GPU and about_gpu and not (plan.backend == "cuda" and plan.present) else None
