"""Public bug reports, checked offline with an empty cache: the matrix alone must decide them."""

import json
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

# The rule that each report meets.
DECIDED = {
    "xla-1-9-after-colab-torch-bump": "torch-xla-abi",
    "xla-tpu-wheel-on-colab-gpu": "torch-xla-on-gpu",
    "xla-preinstalled-on-vertex-a100": "torch-xla-on-gpu",
    "libtpu-0-0-23-too-new-for-xla-2-8": "libtpu-version",
    "torchvision-0-20-after-xformers-moved-torch": "torchvision-abi",
    "torchcodec-0-11-with-torch-2-10": "torchcodec-abi",
    "xformers-0-0-28-post1-with-torch-2-5": "xformers-abi",
    "flash-attn-2-8-with-torch-2-6": "flash-attn-cxx-abi",
    "triton-3-5-with-torch-2-8": "triton-windows-key",
    "bitsandbytes-needs-removed-triton-ops": "bitsandbytes-triton-ops",
    "numpy-2-with-torch-2-2": "torch-numpy-2",
    "numpy-2-with-torch-2-0": "torch-numpy-2",
    "transformers-4-52-torch-load-cve-guard": "transformers-torch-load",
    "transformers-5-10-float8-e8m0fnu": "transformers-torch-fp8",
    "peft-0-14-encoder-decoder-cache": "peft-cache-classes",
    "accelerate-1-dispatch-batches": "trainer-dispatch-batches",
    "sentence-transformers-2-2-cached-download": "sentence-transformers-cached-download",
    "tokenizers-too-old-for-transformers-4-6": "transformers-tokenizers",
    "datasets-2-14-with-fsspec-2023-10": "datasets-fsspec",
    "setuptools-82-tensorboard-2-20": "tensorboard-pkg-resources",
    "torch-2-11-cu130-on-cuda-12-8-driver": "driver-too-old",
    "v100-dropped-from-torch-2-11-cu128": "gpu-architecture",
    "rtx-5090-with-torch-2-0": "gpu-architecture",
    "windows-torch-2-8-without-cuda": "cpu-build-on-gpu",
    "nccl-cu12-shadows-cu13-for-torch-2-13": "mixed-cuda",
    "bitsandbytes-cu126-needs-glibc-2-34": "bitsandbytes-glibc",
    "colab-torchao-0-10-with-peft-0-19": "peft-torchao-floor",
    "colab-kernel-holds-old-torch": "torchvision-abi",
    "colab-companions-stale-after-torch-downgrade": "torchvision-abi",
}
UNDECIDED = {
    "libtpu-not-aligned-with-jax": "it gives no version of jax, and has no torch",
    "transformers-4-38-register-pytree-node": "installed, these pins import and run a backward pass",
}
# The other half of a pair, where a report pins only one. These versions are our choice.
COMPLETED = {
    "bitsandbytes-needs-removed-triton-ops": ["bitsandbytes==0.45.0"],
    "accelerate-1-dispatch-batches": ["transformers==4.37.2"],
}
# What a report says of its machine in prose.
MACHINES = {
    "libtpu-0-0-23-too-new-for-xla-2-8": {"accelerator": "tpu"},
    "triton-3-5-with-torch-2-8": {"system": "win32", "machine": "AMD64"},
    "windows-torch-2-8-without-cuda": {"system": "win32", "machine": "AMD64", "accelerator": "gpu"},
    "bitsandbytes-cu126-needs-glibc-2-34": {"glibc": "2.31", "accelerator": "gpu"},
}
DRIVERS = {"CUDA 12.8": "570"}


@pytest.fixture
def reports(shared):
    lines = (shared / "cases" / "reports.jsonl").read_text().splitlines()
    return {report["id"]: report for report in map(json.loads, lines)}


def arguments_for(report, pins):
    Path("pins.txt").write_text("\n".join([*pins, *COMPLETED.get(report["id"], ())]))
    target, python = report["platform"], report["python"]
    if target == "other":
        facts = {"accelerator": "gpu" if report["gpu"] else "cpu", "python": python or "3.11"}
        facts |= MACHINES.get(report["id"], {})
        target = "machine.toml"
        Path(target).write_text("format = 1\n" + "".join(f'{key} = "{value}"\n' for key, value in facts.items()))
    options = {"--python": python, "--gpu": report["gpu"], "--driver": DRIVERS.get(report["driver"])}
    return ["pins.txt", "-t", target, *(word for option in options.items() if option[1] for word in option)]


@pytest.mark.parametrize(("name", "rule"), DECIDED.items())
def test_the_broken_pins_are_flagged_and_the_fixed_ones_are_not(envforge, reports, name, rule):
    report = reports[name]

    def flagged(pins):
        outcome = envforge("check", *arguments_for(report, pins), "--offline", "--json")
        assert outcome.status in (0, 1), outcome
        return [finding for finding in outcome.json["findings"] if finding["rule"] == rule]

    [finding] = flagged(report["broken"])
    assert set(finding["packages"]) & set(map(canonicalize_name, report["culprit"]))
    spares_training = rule in ("transformers-torch-load", "tensorboard-pkg-resources")
    assert finding["severity"] == ("warning" if spares_training else "error")
    if report["fixed"]:
        assert flagged(report["fixed"]) == []


def test_every_report_with_pins_is_accounted_for(reports):
    assert {name for name, report in reports.items() if report["broken"]} == {*DECIDED, *UNDECIDED}
