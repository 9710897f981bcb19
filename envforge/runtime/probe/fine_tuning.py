"""The stages that train: plain torch at each precision, Trainer, adapters, checkpoints, data, trl and Lightning."""

from __future__ import annotations

import inspect
import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from ..hardware import has_bf16, xla_is_switched_off
from ..pins import installed_versions
from ..training import (
    LEARNING_RATE,
    STEPS,
    Run,
    fit,
    regression_loss,
    tiny_classifier,
    tiny_regression,
    tiny_rows,
    train_lora,
    train_regression,
)
from .stage import Diagnosed, Failed, Probe, Skipped, describe_error

WORDS = ("end", "a", "b", "c")


def check_train(probe: Probe) -> str:
    return probe.record(train_regression(probe.device())).expect_learning()


def check_bf16(probe: Probe) -> str:
    torch, device = probe.load("torch"), probe.device()
    if device.type == "cuda" and not has_bf16(torch.cuda.get_device_capability(device)):
        raise Skipped(f"the {torch.cuda.get_device_name(device)} has no bf16: train with fp16=True")
    return train_mixed(probe, "bfloat16", None)


def check_fp16(probe: Probe) -> str:
    torch, device = probe.load("torch"), probe.device()
    if device.type == "xla":
        raise Skipped("XLA trains in bf16")
    if device.type == "mps":
        raise Skipped("fp16 gradients are not scaled on Apple's GPU")
    if probe.backend == "tpu":
        raise Skipped("a TPU trains in bf16")
    scale = 256.0  # the default is so high that it spends the first steps on overflows
    if hasattr(getattr(torch, "amp", None), "GradScaler"):
        return train_mixed(probe, "float16", torch.amp.GradScaler(device.type, init_scale=scale))
    if device.type != "cuda":
        raise Skipped("this torch scales fp16 gradients only on a GPU")
    if not hasattr(torch, "autocast"):  # and the oldest have no torch.cuda.amp either
        raise Skipped(f"this torch has no float16 autocast on {device.type}")
    return train_mixed(probe, "float16", torch.cuda.amp.GradScaler(init_scale=scale))


def train_mixed(probe: Probe, precision: str, scaler: Any) -> str:
    torch, device = probe.load("torch"), probe.device()
    try:
        autocast = torch.autocast(device.type, dtype=getattr(torch, precision))
    except (AttributeError, RuntimeError) as error:
        raise Skipped(f"this torch has no {precision} autocast on {device.type}") from error
    model, inputs = tiny_regression(device)

    def compute_loss() -> Any:
        with autocast:
            outputs = model(inputs)
        if outputs.dtype != getattr(torch, precision):
            raise (Failed if device.type == "cuda" else Skipped)(f"autocast on {device} gave {outputs.dtype}")
        return regression_loss(outputs.float(), inputs)

    return probe.record(fit(model, compute_loss, scaler)).expect_learning()


def check_device(probe: Probe) -> str:
    stray = probe.accelerator == "gpu" and probe.installed("torch-xla") and not xla_is_switched_off()
    try:
        picked = training_arguments(probe).device
    except Exception:
        if not stray:
            raise
    else:
        expect_device(probe, picked)
        if not stray:
            return f"Trainer picks {picked}"
    raise stray_xla(probe, "torch_xla is installed, and Trainer prefers it to the GPU")


def check_trainer(probe: Probe) -> str:
    transformers = probe.load("transformers")
    if "TrainerState" not in dir(transformers):  # before 3.4, there is no Trainer, or it keeps no losses
        model, rows, device = tiny_classifier().to(probe.device()), tiny_rows(), probe.device()
        batch = {key: probe.load("torch").tensor([row[key] for row in rows]).to(device) for key in rows[0]}
        return probe.record(fit(model, lambda: model(**batch)[0])).expect_learning() + ", with no Trainer"
    arguments = training_arguments(probe)
    expect_device(probe, arguments.device)
    trainer = transformers.Trainer(model=tiny_classifier(), args=arguments, train_dataset=tiny_rows())
    trainer.train()
    for parameter in trainer.model.parameters():
        expect_device(probe, parameter.device)
    outcome = logged_run(trainer, probe).expect_learning()
    return outcome + (', with optim="adamw_torch"' if probe.backend == "xla" else "")


def logged_run(trainer: Any, probe: Probe) -> Run:
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return probe.record(Run(losses, str(probe.device())))


def training_arguments(probe: Probe, kind: Any = None, **options: Any) -> Any:
    """Arguments for a few steps on one device. `kind` is a subclass of TrainingArguments."""
    transformers = probe.load("transformers")
    if "TrainingArguments" not in dir(transformers):
        raise Skipped("this transformers has no Trainer")
    settings = {"max_steps": STEPS, "learning_rate": LEARNING_RATE, "lr_scheduler_type": "constant", "logging_steps": 1}
    settings.update(logging_nan_inf_filter=False, save_strategy="no", report_to=[], disable_tqdm=True)
    settings = accepted_by(transformers.TrainingArguments, settings)
    if probe.backend == "xla":
        settings["optim"] = "adamw_torch"  # the default, a fused AdamW, refuses XLA tensors
    elif sys.platform == "darwin" and probe.device().type != "mps":  # or Trainer would pick Apple's GPU
        settings["use_cpu" if hasattr(transformers.TrainingArguments, "use_cpu") else "no_cuda"] = True
    try:
        arguments = (kind or transformers.TrainingArguments)("trainer", **settings, **options)
    except ImportError as error:
        if "accelerate" in str(error) and "accelerate" not in installed_versions():
            raise Skipped("accelerate is not installed, and this Trainer needs it") from error
        raise
    # Trainer would spread one process over every GPU with DataParallel, which trl refuses. No option sets this.
    if getattr(arguments, "n_gpu", 0) > 1:
        arguments._n_gpu = 1
    return arguments


def accepted_by(kind: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options that this release of the class has."""
    known = inspect.signature(kind.__init__).parameters
    return {name: value for name, value in options.items() if name in known}


def expect_device(probe: Probe, found: Any) -> None:
    expected = probe.device()
    if found.type != expected.type:
        message = f"Trainer runs on {found}, not on {expected}"
        if found.type == "xla":
            raise stray_xla(probe, f"{message}: torch_xla is installed and takes the job")
        raise Failed(message)


def stray_xla(probe: Probe, message: str) -> Diagnosed:
    name = "torch-xla-on-gpu" if probe.accelerator == "gpu" else "torch-xla-without-tpu"  # as the matrix has them
    return Diagnosed(name, message, "uninstall torch-xla, unless the target is a TPU", "torch-xla")


def check_lora(probe: Probe) -> str:
    probe.load("peft")
    probe.load("transformers")
    run, model = train_lora(probe.device())
    outcome = probe.record(run).expect_learning()
    if not any(weight.abs().sum().item() for name, weight in model.named_parameters() if "lora_B" in name):
        raise Failed("the LoRA adapters did not change")
    return outcome


def check_checkpoint(probe: Probe) -> str:
    torch, device = probe.load("torch"), probe.device()
    model, _ = tiny_regression(device)
    torch.save({name: weight.cpu() for name, weight in model.state_dict().items()}, "weights.pt")
    expect_same_weights(torch, model.state_dict(), torch.load("weights.pt"), "torch.load")
    if probe.why_unavailable("transformers"):
        return "the weights survive torch.save and torch.load"
    model = tiny_classifier()
    os.makedirs("checkpoint", exist_ok=True)  # transformers 2 does not make it
    model.save_pretrained("checkpoint")
    torch.manual_seed(1)  # or weights that were drawn afresh could pass for the saved ones
    reloaded = type(model).from_pretrained("checkpoint").to(device)
    expect_same_weights(torch, model.state_dict(), reloaded.state_dict(), "from_pretrained")
    return "the weights survive torch.save and torch.load, and save_pretrained and from_pretrained"


def expect_same_weights(torch: Any, saved: Any, loaded: Any, loader: str) -> None:
    for name, weight in saved.items():
        if name not in loaded or not torch.equal(weight.cpu(), loaded[name].cpu()):
            raise Failed(f"{name} came back changed from {loader}")


def check_datasets(probe: Probe) -> str:
    datasets, torch, rows = probe.load("datasets"), probe.load("torch"), tiny_rows()
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    if hasattr(datasets.Dataset, "from_json"):
        loaded = datasets.Dataset.from_json("rows.jsonl")
    else:  # the first releases download their reader of JSON
        loaded = datasets.Dataset.from_dict({key: [row[key] for row in rows] for key in rows[0]})
    loaded.map(lambda row: {"labels": row["labels"] + 1}).save_to_disk("rows")
    saved = datasets.load_from_disk("rows")
    saved.set_format("torch")
    batch = saved[:]
    for key, expected in ("input_ids", [r["input_ids"] for r in rows]), ("labels", [r["labels"] + 1 for r in rows]):
        if not all(map(torch.is_tensor, batch[key])) or [value.tolist() for value in batch[key]] != expected:
            raise Failed(f"the column {key} came back changed")
    return f"{len(rows)} rows loaded, mapped, saved and read back as tensors"


def check_sft(probe: Probe) -> str:
    trl, datasets, transformers = probe.load("trl"), probe.load("datasets"), probe.load("transformers")
    if not hasattr(trl, "SFTTrainer"):
        raise Skipped("this trl has no SFTTrainer")
    probe.load("torch").manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    rows = datasets.Dataset.from_dict({"text": ["a b c a b c"] * 8})
    if hasattr(trl, "SFTConfig"):
        options = {"bf16": False, "gradient_checkpointing": False}  # later releases switch both on
        extra = {"args": training_arguments(probe, trl.SFTConfig, dataset_text_field="text", **options)}
    else:
        extra = {"args": training_arguments(probe), "dataset_text_field": "text", "max_seq_length": 8}
    keyword = "processing_class" if "processing_class" in inspect.signature(trl.SFTTrainer).parameters else "tokenizer"
    trainer = trl.SFTTrainer(model=model, train_dataset=rows, **{keyword: tiny_tokenizer(transformers)}, **extra)
    trainer.train()
    return logged_run(trainer, probe).expect_learning()


def tiny_tokenizer(transformers: Any) -> Any:
    tokenizers = import_module("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "end"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    inputs = ["input_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="end", pad_token="end", model_input_names=inputs, model_max_length=8
    )


def check_qlora(probe: Probe) -> str:
    for package in ("bitsandbytes", "peft", "transformers", "accelerate"):
        if reason := probe.why_unavailable(package):
            raise Skipped(reason)
    device = probe.device()
    if device.type == "xla":
        raise Skipped("bitsandbytes does not run on XLA")
    try:
        run, _ = train_lora(device, quantised_classifier(probe, device))
    except Skipped:
        raise
    except Exception as error:
        if device.type == "cuda":
            raise
        # Only recent releases of bitsandbytes and transformers quantise on a CPU.
        raise Skipped(f"4-bit weights need a GPU here ({describe_error(error)[:100]})") from error
    return probe.record(run).expect_learning()


def quantised_classifier(probe: Probe, device: Any) -> Any:
    transformers, peft = probe.load("transformers"), probe.load("peft")
    if not hasattr(peft, "prepare_model_for_kbit_training"):
        raise Skipped("this peft is older than 4-bit training")
    model = tiny_classifier(width=64)  # the size of a quantised block
    model.save_pretrained("unquantised")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", llm_int8_skip_modules=["classifier"]
    )
    model = type(model).from_pretrained("unquantised", quantization_config=config, device_map={"": str(device)})
    if not any(type(module).__name__ == "Linear4bit" for module in model.modules()):
        raise Failed("the model was loaded with no 4-bit layer")
    return peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)


def check_lightning(probe: Probe) -> str:
    package = "lightning" if probe.why_unavailable("pytorch-lightning") else "pytorch-lightning"
    lightning, torch, device = probe.load(package), probe.load("torch"), probe.device()
    if device.type == "xla":
        raise Skipped("on XLA, Lightning starts processes of its own")
    options: dict[str, Any]
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    if accepted_by(lightning.Trainer, quiet) == quiet:
        options = {"accelerator": "gpu" if device.type == "cuda" else "cpu", "devices": 1, **quiet}
    elif len(inspect.signature(lightning.Trainer.fit).parameters) > 2:  # from 0.7 to 1.4
        options = {"gpus": 1 if device.type == "cuda" else None, "logger": False, "checkpoint_callback": False}
    else:
        raise Skipped("this Lightning is older than Trainer.fit(model, loader)")
    body, inputs = tiny_regression("cpu")
    losses = []

    class Regression(lightning.LightningModule):  # type: ignore[name-defined,misc]
        def forward(self, batch: Any) -> Any:
            return self.body(batch)

        def training_step(self, batch: Any, index: int) -> Any:
            losses.append(regression_loss(self(batch), batch))
            return {"loss": losses[-1]}

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), lr=LEARNING_RATE)

    model = Regression()
    model.body = body
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        del os.environ[name]  # or Lightning takes this process for a rank of the cluster's job
    trainer = lightning.Trainer(max_epochs=STEPS, **options)
    trainer.fit(model, torch.utils.data.DataLoader(inputs, batch_size=len(inputs)))
    return probe.record(Run([loss.item() for loss in losses], str(losses[-1].device))).expect_learning()
