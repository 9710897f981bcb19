"""The stages for the usual ways to train besides Trainer: SFTTrainer, 4-bit LoRA and Lightning."""

from __future__ import annotations

import inspect
import os
from importlib import import_module
from typing import Any

from ..training import (
    LEARNING_RATE,
    STEPS,
    Run,
    regression_loss,
    tiny_classifier,
    tiny_regression,
    train_lora,
)
from .fine_tuning import logged_run, training_arguments
from .stage import Failed, Probe, Skipped, describe_error

WORDS = ("end", "a", "b", "c")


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
    if "enable_checkpointing" not in inspect.signature(lightning.Trainer).parameters:
        raise Skipped("this Lightning's Trainer has other options than today's")
    body, inputs = tiny_regression("cpu")
    losses = []

    class Regression(lightning.LightningModule):  # type: ignore[name-defined,misc]
        def training_step(self, batch: Any, index: int) -> Any:
            losses.append(regression_loss(self.body(batch), batch))
            return losses[-1]

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), lr=LEARNING_RATE)

    model = Regression()
    model.body = body
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        del os.environ[name]  # or Lightning takes this process for a rank of the cluster's job
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(
        max_epochs=STEPS, accelerator="gpu" if device.type == "cuda" else "cpu", devices=1, **quiet
    )
    trainer.fit(model, torch.utils.data.DataLoader(inputs, batch_size=len(inputs)))
    return probe.record(Run([loss.item() for loss in losses], str(losses[-1].device))).expect_learning()
