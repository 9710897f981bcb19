"""`--forward`: which pins move, how far, and that later locks keep them."""

from pathlib import Path

import pytest

from envforge.commands.lock import complete_lock
from envforge.core.options import LockOptions, Request
from envforge.core.reporting import Reporter
from envforge.formats.lock_file import read_lock
from support.stack import IMAGE, rules_in, versions_in, write_freeze
from support.wheels import make_sdist, source_tree

LOCK = Path("requirements.cpu.txt")
CP39, CP312 = (f"cp{minor}-cp{minor}-manylinux_2_17_x86_64" for minor in (39, 312))
ON_312 = ("-t", "cpu", "--python", "3.12")


@pytest.fixture(autouse=True)
def index(stack):
    stack.add("torch", "1.7.1", tag="cp38-cp38-manylinux1_x86_64")
    stack.add("torchvision", "0.8.2", requires=["torch==1.7.1"])
    stack.add("native", "1.0", tag=CP39)
    for version in ("1.1", "1.2", "2.0"):
        stack.add("native", version, tag=CP312)
    return stack


def lock(envforge, requirements, *options):
    Path("requirements.txt").write_text(requirements.replace(" ", "\n") + "\n")
    return envforge("lock", "requirements.txt", "--json", "--quick", *options)


def moves(outcome):
    assert outcome.status == 0, outcome.stderr
    return {move["name"]: (move["from"], move["to"]) for move in outcome.json["moved"]}


def test_a_pin_moves_to_the_nearest_release_with_what_is_built_for_it(envforge):
    outcome = lock(
        envforge, "torch==1.7.1 torchvision==0.8.2 filelock==3.0", "-t", "gcp-vm", "--gpu", "H100", "--forward"
    )
    assert moves(outcome) == {"torch": ("1.7.1", "2.8.0"), "torchvision": ("0.8.2", "0.23.0")}
    assert versions_in(outcome)["filelock"] == "3.0"
    assert "torch 1.7" in outcome.json["moved"][1]["why"]
    assert Path("requirements.txt").read_text() == "torch==1.7.1\ntorchvision==0.8.2\nfilelock==3.0\n"


def test_on_an_image_a_torch_that_must_move_becomes_the_images(envforge):
    options = ("-t", "colab-gpu", "--preinstalled", write_freeze(IMAGE), "--forward")
    outcome = lock(envforge, "torch==1.7.1+cu110 torchvision==0.8.2", *options)
    assert moves(outcome) == {"torch": ("1.7.1+cu110", "2.11.0"), "torchvision": ("0.8.2", "0.26.0")}


@pytest.mark.parametrize("kind", ["requirements", "pylock"])
def test_later_locks_keep_the_moves_without_the_flag(envforge, index, kind):
    first = lock(envforge, "native==1.0", *ON_312, "--forward", "--format", kind)
    path = Path(first.json["path"])
    before = path.read_text()
    assert [(move.name, move.to) for move in read_lock(path).moved] == [("native", "1.1")]
    index.add("native", "1.0.5", tag=CP312)
    assert envforge("lock", path, "--locked", "--quick").status == 0
    assert moves(lock(envforge, "native==1.0", *ON_312, "--format", kind)) == moves(first)
    assert path.read_text() == before


def test_a_pin_that_is_edited_to_one_that_works_ends_the_move(envforge):
    lock(envforge, "native==1.0", *ON_312, "--forward")
    assert moves(lock(envforge, "native==1.2", *ON_312)) == {}
    assert "forward" not in LOCK.read_text()


def test_a_lock_that_needs_no_move_is_the_same_with_the_flag(envforge):
    plain = lock(envforge, "native==1.2 torchvision", *ON_312, "-o", "-").json["text"]
    assert lock(envforge, "native==1.2 torchvision", *ON_312, "-o", "-", "--forward").json["text"] == plain


def test_another_python_is_the_smaller_step(envforge):
    outcome = lock(envforge, "native==1.0", "-t", "cpu", "--forward")
    assert (moves(outcome), read_lock(LOCK).target.python_minor) == ({}, "3.9")
    assert envforge("lock", "requirements.txt", "-t", "cpu", "--quick", "--locked").status == 0


def test_a_pin_that_would_be_compiled_moves_to_a_wheel(envforge, index):
    index.add("native", "0.9", sdist=True)
    index.add("plain", "1.0", sdist=True)
    index.add("plain", "2.0")
    assert moves(lock(envforge, "native==0.9 plain==1.0", *ON_312, "--forward")) == {"native": ("0.9", "1.1")}


def test_a_pin_rises_with_others_before_it_goes_back_to_a_release_with_no_bounds(envforge, index):
    index.add("toolkit", "0.1")
    index.add("native", "0.9", tag=CP39)
    index.add("toolkit", "0.9", requires=["native<1"])
    index.add("toolkit", "1.0", requires=["native", "filelock>=3.1"])
    outcome = lock(envforge, "toolkit==0.9 filelock==3.0", *ON_312, "--forward")
    assert moves(outcome) == {"filelock": ("3.0", "3.1"), "toolkit": ("0.9", "1.0")}


def test_an_abandoned_packages_bound_is_lifted_if_nothing_below_it_installs(envforge, index):
    index.add("toolkit", "0.1")
    index.add("toolkit", "0.9", requires=["native>=1,<1.1"])
    outcome = lock(envforge, "toolkit==0.9", *ON_312, "--forward")
    assert (moves(outcome), versions_in(outcome)["native"]) == ({}, "1.1")
    assert ("bound-lifted" in rules_in(outcome), read_lock(LOCK).overrides) == (True, ("native==1.1",))
    assert envforge("lock", "requirements.txt", *ON_312, "--quick", "--locked").status == 0


def test_a_bound_that_went_with_a_lifted_one_is_lifted_too(envforge, index):
    index.add("graphs", "1.0", tag=CP39)
    index.add("graphs", "1.1", requires=["filelock>=3.1"])
    index.add("toolkit", "0.9", requires=["graphs==1.0", "filelock==3.0"])
    versions = versions_in(lock(envforge, "toolkit==0.9", *ON_312, "--forward"))
    assert (versions["toolkit"], versions["graphs"], versions["filelock"]) == ("0.9", "1.1", "3.1")


def test_a_pin_that_is_too_new_for_the_target_goes_back(envforge, index):
    index.add("native", "3.0", requires_python=">=3.13")
    assert moves(lock(envforge, "native==3.0", *ON_312, "--forward")) == {"native": ("3.0", "2.0")}


def test_an_extension_and_the_new_torchs_dependencies_move_to_its_time(envforge, index):
    index.add("torch", "2.7.1", requires=["graphs"], uploaded="2025-06-04T00:00:00Z")
    for version, day in {"1.3.2": "2019-10-01", "2.1.2": "2023-10-01", "3.0": "2026-06-01"}.items():
        index.add("torch-scatter", version, sdist=True, uploaded=f"{day}T00:00:00Z")
        index.add("graphs", version, uploaded=f"{day}T00:00:00Z")
    outcome = lock(envforge, "torch==1.7.1 torch-scatter==1.3.2", *ON_312, "--forward", "--as-of", "2021-01-01")
    assert moves(outcome) == {"torch": ("1.7.1", "2.7.1"), "torch-scatter": ("1.3.2", "2.1.2")}
    assert versions_in(outcome)["graphs"] == "2.1.2"


def test_a_pin_stays_if_a_small_step_past_its_dependencys_bound_will_do(envforge, index):
    index.add("toolkit", "0.9", requires=["native>=1,<1.1"])
    index.add("toolkit", "1.0", requires=["native"])
    outcome = lock(envforge, "toolkit==0.9", *ON_312, "--forward")
    assert (moves(outcome), versions_in(outcome)["native"]) == ({}, "1.1")


def test_lifting_one_packages_bound_leaves_the_others_in_force(envforge, index):
    index.add("toolkit", "0.9", requires=["native>=1,<1.1"])
    index.add("modern", "1.0", requires=["native>=1.2"])
    assert versions_in(lock(envforge, "toolkit==0.9 modern", *ON_312, "--forward"))["native"] == "1.2"


def test_the_projects_own_copy_of_a_pin_moves_with_it(envforge, index):
    index.add("peft", "0.19.0", requires=["native==1.0"])
    Path("app").mkdir()
    for file, text in source_tree("app", "1.0", requires=["peft==0.19.0"]).items():
        Path("app", file).write_text(text)
    outcome = lock(envforge, "peft==0.19.0 ./app", *ON_312, "--forward")
    assert (moves(outcome), "bound-lifted" in rules_in(outcome)) == ({"peft": ("0.19.0", "0.20.0")}, False)


def test_a_package_moves_past_a_dependency_that_no_longer_builds(envforge, index):
    index.add_file("relic", *make_sdist("relic", "0.1", dynamic=True, tree={"backend.py": "import imp_is_gone"}))
    index.add("tracker", "1.0", requires=["relic"])
    index.add("tracker", "1.1")
    assert moves(lock(envforge, "tracker==1.0", "-t", "cpu", "--forward")) == {"tracker": ("1.0", "1.1")}


def test_an_old_source_release_of_plain_python_keeps_its_pin(envforge, index):
    index.add("timm", "0.1", sdist=True)
    index.add("timm", "0.9")
    assert moves(lock(envforge, "timm==0.1", "-t", "cpu", "--forward")) == {}


def test_a_pin_that_uv_would_not_find_moves(envforge, index):
    index.add("toolkit", "0.9", requires_python=">=3.5.*")
    index.add("toolkit", "1.0", requires_python=">=3.6,!=3.7.*")
    assert moves(lock(envforge, "toolkit==0.9", "-t", "cpu", "--forward")) == {"toolkit": ("0.9", "1.0")}


def test_a_refusal_names_what_no_move_can_mend(envforge, index):
    index.add("relic", "0.1", tag=CP39)
    outcome = lock(envforge, "native==1.0 relic", *ON_312, "--forward")
    assert (outcome.status, "relic" in outcome.stderr, "native" in outcome.stderr) == (1, True, False)


@pytest.mark.parametrize(("line", "in_lock"), [("bitsandbytes", "0.48.0"), ("bitsandbytes==0.45.3", "0.45.3")])
def test_a_package_for_the_images_cuda_moves_for_an_empty_machine(envforge, index, line, in_lock):
    for version, day in {"0.45.3": "2025-02-01", "0.48.0": "2025-10-01"}.items():
        index.add("bitsandbytes", version, uploaded=f"{day}T00:00:00Z")
    options = ("-t", "colab-gpu", "--preinstalled", write_freeze(IMAGE), "--forward", "--as-of", "2025-03-01")
    assert versions_in(lock(envforge, line, *options))["bitsandbytes"] == in_lock
    request = Request(lock=LockOptions(forward=True))
    completed, _ = complete_lock(read_lock(Path("requirements.colab-gpu.txt")), request, Reporter())
    assert (completed.versions["bitsandbytes"], completed.versions["torch"]) == ("0.48.0", "2.11.0")


def test_a_release_below_the_matrix_is_taken_if_no_later_one_under_the_ceiling_installs(envforge, index):
    index.add("timm", "0.3.2")
    index.add("timm", "0.4.5", requires=["native==1.0"])
    outcome = lock(envforge, "timm<0.5", *ON_312, "--forward")
    assert (moves(outcome), versions_in(outcome)["timm"]) == ({}, "0.3.2")


@pytest.mark.parametrize("options", [(), ("--as-of", "now")])
@pytest.mark.parametrize("name", ["apex", "labtool"])
def test_a_pin_that_the_index_never_had_does_not_move_to_a_namesake(envforge, index, name, options):
    index.add(name, "0.9")
    refused = lock(envforge, f"{name}==0.1", *ON_312, "--forward", *options)
    assert (refused.status, refused.json["error"]["line"]) == (1, 1)
    Path("train.py").write_text(f"import sys, torch\nif sys.argv[1:]:\n    import {name}\n")
    assert moves(lock(envforge, f"{name}==0.1", "train.py", *ON_312, "--forward", *options)) == {name: ("0.1", None)}
