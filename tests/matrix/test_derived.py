"""The shipped derived rules, with the curated ones switched off."""

import json

import pytest

from envforge.core.target import Target
from envforge.matrix.assess import assess
from envforge.matrix.load import load_matrix

CPU = Target("cpu", "cpu", "3.11", glibc="2.36")


def errors(pins, *, curated=False):
    versions = dict(pin.split("==") for pin in pins)
    return [each for each in assess(versions, CPU, load_matrix(curated=curated)) if each.severity == "error"]


@pytest.mark.parametrize(
    ("package", "bad", "good", "named"),
    [
        ("torch-xla==2.8.1", "torch==2.9.0", "torch==2.8.0", "c10::TensorImpl::"),
        ("peft==0.14.0", "transformers==4.39.3", "transformers==4.43.0", "EncoderDecoderCache"),
        ("sentence-transformers==2.2.2", "huggingface-hub==0.26.0", "huggingface-hub==0.25.2", "cached_download"),
        ("transformers==4.54.0", "accelerate==1.2.0", "accelerate==1.3.0", "keep_torch_compile"),
    ],
)
def test_wheels_alone_tell_the_fault(package, bad, good, named):
    (finding,) = errors([package, bad])
    assert named in finding.message
    assert finding.evidence.startswith("measured:")
    assert errors([package, good]) == []


def test_every_covered_package_has_its_newest_release():
    assert [name for name, line in load_matrix().packages.items() if not line.newest] == []


def test_the_whole_matrix_tells_the_recorded_trials_apart(shared):
    trials = [json.loads(line) for line in (shared / "cases/trials.jsonl").read_text().splitlines()]
    assert [
        each["requirements"] for each in trials if each["works"] == bool(errors(each["freeze"], curated=True))
    ] == []
