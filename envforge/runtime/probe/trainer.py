"""The device that transformers' Trainer picks, and training through it."""

from __future__ import annotations

import os
import sys
from typing import Any

from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.training import STEPS, expect_learning
from envforge.runtime.probe.verdicts import Diagnosed, Failed, Skipped
from envforge.runtime.probe.versions import installed_version


def check_device(plan: ProbeSettings) -> str:
    switched_off = os.environ.get("USE_TORCH_XLA", "1").upper() not in ("1", "ON", "YES", "TRUE")
    stray = plan.accelerator == "gpu" and plan.installed("torch-xla") and not switched_off
    try:
        picked = training_arguments(plan).device
    except Exception:
        if not stray:
            raise
    else:
        expect_device(plan, picked)
        if not stray:
            return f"Trainer picks {picked}"
    raise stray_xla(plan, "torch_xla is installed, and Trainer prefers it to the GPU")


def check_trainer(plan: ProbeSettings) -> str:
    transformers, arguments = plan.load("transformers"), training_arguments(plan)
    expect_device(plan, arguments.device)
    trainer = transformers.Trainer(model=tiny_classifier(plan), args=arguments, train_dataset=tiny_rows())
    trainer.train()
    for parameter in trainer.model.parameters():
        expect_device(plan, parameter.device)
    outcome = expect_learning([entry["loss"] for entry in trainer.state.log_history if "loss" in entry], plan.device())
    return outcome + (', with optim="adamw_torch"' if plan.backend == "xla" else "")


def training_arguments(plan: ProbeSettings) -> Any:
    transformers = plan.load("transformers")
    settings = {"max_steps": STEPS, "learning_rate": 0.02, "lr_scheduler_type": "constant", "logging_steps": 1}
    settings.update(logging_nan_inf_filter=False, save_strategy="no", report_to=[], disable_tqdm=True)
    if plan.backend == "xla":
        settings["optim"] = "adamw_torch"  # the default, a fused AdamW, refuses XLA tensors
    elif sys.platform == "darwin":  # or Trainer would pick Apple's GPU
        settings["use_cpu" if hasattr(transformers.TrainingArguments, "use_cpu") else "no_cuda"] = True
    try:
        return transformers.TrainingArguments("trainer", **settings)
    except ImportError as error:
        if "accelerate" in str(error) and not installed_version("accelerate"):
            raise Skipped("accelerate is not installed, and this Trainer needs it") from error
        raise


def expect_device(plan: ProbeSettings, found: Any) -> None:
    expected = plan.device()
    if found.type != expected.type:
        message = f"Trainer runs on {found}, not on {expected}"
        if found.type == "xla":
            raise stray_xla(plan, f"{message}: torch_xla is installed and takes the job")
        raise Failed(message)


def stray_xla(plan: ProbeSettings, message: str) -> Diagnosed:
    name = "torch-xla-on-gpu" if plan.accelerator == "gpu" else "torch-xla-without-tpu"  # as the matrix has them
    return Diagnosed(name, message, "uninstall torch-xla, unless the target is a TPU", "torch-xla")


def tiny_rows() -> list[dict[str, Any]]:
    return [{"input_ids": [1 + row % 2] * 3 + [3 + row], "labels": row % 2} for row in range(8)]


def tiny_classifier(plan: ProbeSettings) -> Any:
    transformers = plan.load("transformers")
    plan.load("torch").manual_seed(0)
    sizes = {"vocab_size": 16, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    noise = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.2}
    return transformers.BertForSequenceClassification(transformers.BertConfig(num_hidden_layers=1, **sizes, **noise))
