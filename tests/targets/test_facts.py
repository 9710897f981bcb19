from dataclasses import replace

import pytest
import tomli
import tomli_w

from envforge.core.errors import InputError, Origin
from envforge.core.target import Gpu, Target
from envforge.targets.builtin import TARGET_NAMES, builtin_target, images_of
from envforge.targets.facts import target_facts, target_from_facts

ORIGIN = Origin("requirements.x.txt", 3)
MINIMAL = {"name": "box", "accelerator": "gpu", "python": "3.12"}


@pytest.mark.parametrize("name", TARGET_NAMES)
def test_every_image_survives_a_lock_header(name):
    for image in images_of(name) or [None]:
        target = builtin_target(name, image)
        read = target_from_facts(tomli.loads(tomli_w.dumps(target_facts(target))), ORIGIN)
        assert read == replace(target.with_preinstalled({}), platform_pins=())


def test_unknown_gpus_round_trip():
    gpus = (Gpu("sm_86", (8, 6)), Gpu("NVIDIA Z9 (rev 2)", (14, 0)))
    target = Target("box", "gpu", "3.12", gpus=gpus, torch_build="cu126")
    assert target_from_facts(target_facts(target), ORIGIN) == target


def test_keys_of_a_later_release_are_ignored():
    assert target_from_facts({**MINIMAL, "later": 1}, ORIGIN) == Target("box", "gpu", "3.12")


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": "../up"},
        {"python": 3.1},
        {"python": "3.12\n"},
        {"accelerator": "npu"},
        {"gpus": "T4"},
        {"gpus": ["Z9"]},
        {"overlay": 1},
        {"driver": "12.4"},
        {"os": "a\nb"},
    ],
)
def test_wrong_facts_say_where_they_are(wrong):
    with pytest.raises(InputError) as raised:
        target_from_facts(MINIMAL | wrong, ORIGIN)
    assert raised.value.origin == ORIGIN
    assert raised.value.hint


def test_a_missing_fact_is_named():
    with pytest.raises(InputError, match="no `python`"):
        target_from_facts({"name": "box", "accelerator": "cpu"}, ORIGIN)
