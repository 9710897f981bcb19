"""How much work a hard search does, and where it stops."""

from envforge.resolver import search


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
    monkeypatch.setattr(search, "MAX_STEPS", 130)
    assert pins("big", "boto", "http<2") == {"big": "1", "boto": "3", "core": "3", "http": "1", **libraries}


def test_a_hopeless_search_stops_and_says_what_to_pin(index, lock, monkeypatch):
    """Seven pigeons, each wanting one of six holes to itself."""
    for hole in range(1, 7):
        for pigeon in range(1, 8):
            index.add(f"pigeon{pigeon}", str(hole), requires=[f"hole{hole}=={pigeon}"])
            index.add(f"hole{hole}", str(pigeon))
    monkeypatch.setattr(search, "MAX_STEPS", 100)
    outcome = lock(*(f"pigeon{number}" for number in range(1, 8)))
    assert outcome.status == 1
    assert "gave up after trying 100 choices" in outcome.stderr
    assert "pin or bound the packages that keep conflicting: " in outcome.stderr
