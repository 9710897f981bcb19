"""What surrounds a fine-tuning run: adapters, checkpoints and data."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.trainer import tiny_classifier, tiny_rows
from envforge.runtime.probe.training import expect_learning, fit, tiny_regression
from envforge.runtime.probe.verdicts import Failed


def check_lora(plan: ProbeSettings) -> str:
    peft, torch, device = plan.load("peft"), plan.load("torch"), plan.device()
    config = peft.LoraConfig(task_type="SEQ_CLS", r=4, lora_alpha=8, lora_dropout=0.0, target_modules=["value"])
    model = peft.get_peft_model(tiny_classifier(plan), config).to(device)
    batch = {key: torch.tensor([row[key] for row in tiny_rows()]).to(device) for key in tiny_rows()[0]}
    outcome = expect_learning(fit(plan, model, lambda: model(**batch).loss), device)
    if not any(weight.abs().sum().item() for name, weight in model.named_parameters() if "lora_B" in name):
        raise Failed("the LoRA adapters did not change")
    return outcome


def check_checkpoint(plan: ProbeSettings) -> str:
    torch, device = plan.load("torch"), plan.device()
    model, _ = tiny_regression(torch, device)
    torch.save({name: weight.cpu() for name, weight in model.state_dict().items()}, "weights.pt")
    expect_same_weights(torch, model.state_dict(), torch.load("weights.pt"), "torch.load")
    if plan.absence("transformers"):
        return "the weights survive torch.save and torch.load"
    model = tiny_classifier(plan)
    model.save_pretrained("checkpoint")
    torch.manual_seed(1)  # or weights that were drawn afresh could pass for the saved ones
    reloaded = type(model).from_pretrained("checkpoint").to(device)
    expect_same_weights(torch, model.state_dict(), reloaded.state_dict(), "from_pretrained")
    return "the weights survive torch.save and torch.load, and save_pretrained and from_pretrained"


def expect_same_weights(torch: Any, saved: Any, loaded: Any, loader: str) -> None:
    for name, weight in saved.items():
        if name not in loaded or not torch.equal(weight.cpu(), loaded[name].cpu()):
            raise Failed(f"{name} came back changed from {loader}")


def check_datasets(plan: ProbeSettings) -> str:
    datasets, torch, rows = plan.load("datasets"), plan.load("torch"), tiny_rows()
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    mapped = datasets.Dataset.from_json("rows.jsonl").map(lambda row: {"labels": row["labels"] + 1})
    mapped.save_to_disk("rows")
    batch = datasets.load_from_disk("rows").with_format("torch")[:]
    for key, expected in ("input_ids", [r["input_ids"] for r in rows]), ("labels", [r["labels"] + 1 for r in rows]):
        if not all(map(torch.is_tensor, batch[key])) or [value.tolist() for value in batch[key]] != expected:
            raise Failed(f"the column {key} came back changed")
    return f"{len(rows)} rows loaded, mapped, saved and read back as tensors"
