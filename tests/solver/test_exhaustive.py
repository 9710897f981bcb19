"""How much work a hard search does, and where it stops."""

import pytest

from envforge.solver import engines


def test_a_conflict_leaves_packages_that_did_not_cause_it_alone(index, pins):
    for number in range(1, 21):
        index.add("bystander", str(number), requires=["shared"])
    index.add("shared", "1")
    index.add("a", "1")
    index.add("a", "2", requires=["b"])
    index.add("b", "1", requires=["shared>1"])
    assert pins("bystander", "a") == {"bystander": "20", "shared": "1", "a": "1"}
    assert {path.split("-")[1] for path in index.paths("/files/bystander")} == {"20"}


def test_a_long_walk_backwards_takes_steps_in_proportion(index, pins, monkeypatch):
    """As boto3 does beside an old urllib3: each release of it accepts every later botocore."""
    for number in range(1, 41):
        index.add("boto", str(number), requires=[f"core>={number}"])
        index.add("core", str(number), requires=["http>1" if number > 3 else "http"])
    index.add("http", "1")
    index.add("http", "2")
    libraries = {f"library{number}": "1" for number in range(10)}
    for name in libraries:
        index.add(name, "1")
    index.add("big", "1", requires=[f"{name}==1" for name in libraries])
    monkeypatch.setattr(engines, "MAX_STEPS", 130)
    assert pins("big", "boto", "http<2") == {"big": "1", "boto": "3", "core": "3", "http": "1", **libraries}


def test_a_hopeless_search_stops_and_says_what_to_pin(index, lock, monkeypatch):
    """Seven pigeons, each wanting one of six holes to itself."""
    for hole in range(1, 7):
        for pigeon in range(1, 8):
            index.add(f"pigeon{pigeon}", str(hole), requires=[f"hole{hole}=={pigeon}"])
            index.add(f"hole{hole}", str(pigeon))
    monkeypatch.setattr(engines, "MAX_STEPS", 100)
    outcome = lock(*(f"pigeon{number}" for number in range(1, 8)))
    assert outcome.status == 1
    assert "gave up after trying 100 choices" in outcome.stderr
    assert "pin or bound the packages that keep conflicting: " in outcome.stderr


@pytest.fixture
def shared_core(index):
    """As aiobotocore and boto3: no release of `client` suits the newest `sdk`, but for one that declares nothing."""
    for number in range(1, 61):
        index.add("client", str(number), requires=["core==1"] if number > 1 else [])
    for version in "12":
        index.add("core", version)
        index.add("a-sdk", version, requires=[f"core>={version}"])
    index.add("tool", "1", requires=["client"])


def test_a_choice_that_keeps_ruling_a_package_out_moves_instead(index, pins, shared_core):
    assert pins("a-sdk", "client") == {"a-sdk": "1", "client": "60", "core": "1"}
    assert not index.paths("/files/client-1-")


def test_but_not_a_named_one_for_the_sake_of_a_dependency(pins, shared_core):
    assert pins("a-sdk", "tool") == {"a-sdk": "2", "client": "1", "core": "2", "tool": "1"}


def test_no_python_is_tried_that_the_missing_releases_would_refuse_too(index, lock):
    index.add("new", "1", requires_python=">=3.13")
    index.add("other", "1", tag="cp312-none-any")
    index.add("other", "1", tag="cp313-none-any")
    index.add("other", "1", tag="cp311-none-any")
    assert "--python 3.13; that locks" in lock("other", "new").stderr
    assert not any("cp311" in path for path in index.paths("/files/other"))


def test_another_python_is_tried_beside_a_moved_pin_only_if_it_could_spare_that_pin(index, lock):
    index.add("numbers", "1", requires_python="<3.12")
    index.add("numbers", "2")
    index.add("other", "1")
    index.add("other", "2")
    index.add("lib", "1", requires=["other>1"])
    index.add("lib", "2", requires_python=">=3.13")
    assert "--python 3.11; that locks" in lock("numbers==1").stderr
    hint = lock("lib", "other==1").stderr.partition("hint: ")[2]
    assert (hint.startswith("change other==1 to other==2; that locks"), "--python" in hint) == (True, False)
