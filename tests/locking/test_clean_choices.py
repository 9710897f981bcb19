"""A lock avoids what it would warn of, a date compiles nothing, and an old package gets companions of its time."""

import json
import random
from pathlib import Path

import pytest

from envforge.formats.lock_file import read_lock
from envforge.matrix.assess import assess
from support.stack import IMAGE, rules_in, versions_in, write_freeze
from support.wheels import make_sdist

CP39, CP313 = (f"cp{minor}-cp{minor}-manylinux_2_17_x86_64" for minor in (39, 313))
RELEASES = {
    "transformers": {"4.40.0": "2024-04-18", "4.46.3": "2024-11-18", "4.57.6": "2026-01-16", "5.15.0": "2026-08-01"},
    "accelerate": {"0.30.0": "2024-05-03", "1.2.0": "2024-12-05", "1.14.0": "2026-06-01"},
    "datasets": {"2.21.0": "2024-05-01", "3.1.0": "2024-10-31", "3.6.0": "2025-05-07", "4.0.0": "2025-07-09"},
    "trl": {"0.8.6": "2024-04-22", "0.12.2": "2024-12-06", "0.24.0": "2025-10-16"},
    "bitsandbytes": {"0.38.0": "2023-06-01", "0.43.1": "2024-04-11", "0.48.0": "2025-09-30"},
    "dill": {"0.3.5": "2022-05-20", "0.3.8": "2024-01-27"},
    "sentencepiece": {"0.1.99": "2023-05-02", "0.2.1": "2025-08-12"},
    "protobuf": {"3.20.3": "2022-09-29", "5.29.0": "2024-11-27"},
}
NEEDS = {"trl": ["transformers", "datasets", "accelerate"], "sentencepiece": ["protobuf"]}
NEW_IMAGE = IMAGE | {"transformers": "5.15.0", "accelerate": "1.14.0", "datasets": "4.0.0"}


@pytest.fixture
def lock(envforge, stack):
    for name, releases in RELEASES.items():
        for version, day in releases.items():
            stack.add(name, version, requires=NEEDS.get(name, ()), uploaded=f"{day}T00:00:00Z")
    stack.add("datasets", "5.0.1", uploaded="2026-07-01T00:00:00Z")
    stack.add("rich", "13.0.0")
    stack.add("peft", "0.13.2")
    targets = {
        "cpu": ("-t", "cpu", "--python", "3.13"),
        "colab": ("-t", "colab-gpu", "--preinstalled", write_freeze(NEW_IMAGE)),
        "vm": ("-t", "gcp-vm", "--gpu", "L4", "--python", "3.13"),
    }
    return lambda target, *words: envforge("lock", *targets[target], "--json", "--quick", "-o", "lock.txt", *words)


@pytest.mark.parametrize("seed", range(24))
def test_no_lock_has_a_warning_that_another_release_of_a_free_package_avoids(lock, seed):
    pick = random.Random(seed)
    names = pick.sample(sorted(RELEASES), 4)
    pinned = {name: pick.choice(sorted(RELEASES[name])) for name in names[:1] if name != "bitsandbytes"}
    options = pick.choice([(), ("--as-of", "2022-10-01"), ("--as-of", "2024-05-22")]) + ("--forward",) * (seed % 2)
    lines = (f"{name}=={pinned[name]}" if name in pinned else name for name in names)
    outcome = lock(("cpu", "colab", "vm")[seed % 3], *lines, *options)
    versions, target = versions_in(outcome), read_lock(Path("lock.txt")).target
    assert pinned.items() <= versions.items()
    assert not target.overlay or "replaces-torch" not in rules_in(outcome)
    versions |= {"torch": IMAGE["torch"]} if target.overlay else {}

    def faults(**others):
        return {(finding.rule, finding.packages) for finding in assess(versions | others, target)}

    warned = {fault for fault in faults() if fault[0] in rules_in(outcome)}
    for name in {name for _, packages in warned for name in packages} & RELEASES.keys() - pinned.keys():
        assert not [other for other in RELEASES[name] if faults(**{name: other}) < warned], (name, warned)


@pytest.mark.parametrize("target", ["colab", "vm"])
def test_a_known_fault_outranks_the_date_and_not_a_pin(lock, target):
    assert versions_in(lock(target, "bitsandbytes", "--as-of", "2023-07-01"))["bitsandbytes"] == "0.48.0"
    assert "bitsandbytes-system-cuda" in rules_in(lock(target, "bitsandbytes==0.38.0"))


def test_another_release_is_better_than_removing_a_package_of_the_image(lock):
    outcome = lock("colab", "datasets<4")
    assert (versions_in(outcome)["datasets"], read_lock(Path("lock.txt")).remove) == ("3.1.0", ())


@pytest.mark.parametrize("target", ["cpu", "colab"])
@pytest.mark.parametrize("words", [("trl<0.13",), ("trl<0.13", "--forward"), ("trl", "--as-of", "2024-12-20")])
def test_an_old_package_gets_companions_of_its_day(lock, target, words):
    versions = versions_in(lock(target, "torch", "datasets", "numpy", *words))
    assert [versions[name] for name in ("trl", "datasets", "accelerate")] == ["0.12.2", "3.1.0", "1.2.0"]
    assert target == "cpu" or (versions["torch"], versions["numpy"]) == ("2.11.0", "2.1.3")


def test_an_old_datasets_takes_nothing_back(lock):
    assert versions_in(lock("colab", "datasets==3.1.0", "transformers"))["transformers"] == "5.15.0"


@pytest.mark.parametrize("options", [(), ("--forward",)])
@pytest.mark.parametrize("date", ["2022-03-01", "2022-11-01"])
def test_a_date_compiles_nothing_where_a_wheel_fits(lock, stack, date, options):
    source = make_sdist("distance", "0.1", tree={"setup.py": "setup(ext_modules=[])"})
    stack.add_file("distance", *source, uploaded="2021-01-01T00:00:00Z")
    stack.add("fast", "1.0", tag=CP39, sdist=True, uploaded="2022-08-01T00:00:00Z")
    stack.add("distance", "0.2", uploaded="2023-01-01T00:00:00Z")
    stack.add("fast", "2.0", tag=CP313, uploaded="2024-10-01T00:00:00Z")
    for version, need, day in [
        ("1", "distance==0.1", "2022-01"),
        ("2", "fast==1.0", "2022-09"),
        ("3", "fast", "2023-03"),
    ]:
        stack.add("metric", version, requires=[need], uploaded=f"{day}-01T00:00:00Z")
    outcome = lock("colab", "metric", "--as-of", date, *options)
    assert (versions_in(outcome)["metric"], "built-from-source" in rules_in(outcome)) == ("3", False)


def test_a_file_that_uv_refuses_is_never_locked(lock, stack):
    stack.add("toolkit", "0.9")
    stack.add("toolkit", "1.0", requires_python=">=3.5.*")
    assert versions_in(lock("cpu", "toolkit"))["toolkit"] == "0.9"
    assert "toolkit==1.0 to toolkit==0.9" in lock("cpu", "toolkit==1.0").json["error"]["hint"]


@pytest.mark.parametrize(
    ("line", "fixed"),
    [
        ("rich>=13 dill >= 0.3.8", '"rich>=13" "dill>=0.3.8"'),
        ("bitsandbytes==0.43.1", "bitsandbytes==0.48.0"),
        ("bitsandbytes==0.38.0", "bitsandbytes==0.38.0"),
        ("trl<0.13 rich datasets", '"trl<0.13" "accelerate<1.14" "transformers<4.57" rich "datasets<3.6"'),
    ],
)
def test_fix_leads_pip_to_what_the_cell_takes(envforge, lock, line, fixed):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "source": f"!pip install {line}"}
    Path("n.ipynb").write_text(json.dumps({"nbformat": 4, "nbformat_minor": 0, "metadata": {}, "cells": [cell]}))
    check = ("check", "n.ipynb", "-t", "colab-gpu", "--preinstalled", "image.txt", "--quick", "--json")
    assert "<" not in line or envforge(*check).status == 1
    outcome = envforge(*check, "--fix")
    [source] = (cell["source"] for cell in json.loads(Path("n.ipynb").read_text())["cells"])
    assert (outcome.status, sorted(source.split()[2:])) == (0, sorted(fixed.split()))
    judged, locked = envforge(*check, "--fix").json, versions_in(lock("colab", "n.ipynb"))
    assert (judged["edits"], judged["packages"]) == ([], outcome.json["packages"])
    predicted = {name: version for name, version in versions_in(outcome).items() if name in RELEASES}
    assert predicted == {name: locked[name] for name in predicted}
