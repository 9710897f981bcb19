import pytest

from support.findings import found

OLD = "cp310-cp310-manylinux1_x86_64"


@pytest.fixture
def old_wheels(stack):
    for name in ("one", "two", "three"):
        stack.add(name, "1.0", tag=OLD)
        stack.add(name, "1.1", tag=OLD)
        stack.add(name, "1.2")
        stack.add(name, "1.3")
    return stack


def test_a_pin_with_no_wheel_is_told_the_nearest_release_and_python(check, old_wheels):
    [finding] = check(["torch", "numpy", "one==1.0"], "--python", "3.12").json["findings"]
    assert finding["fix"] == "one==1.2, the nearest release with a wheel, or use Python 3.10 (--python 3.10)"


def test_a_file_for_another_python_is_one_finding_that_names_each_line(check, old_wheels):
    lines = ["torch", "numpy", "one==1.0", "two==1.0", "three==1.0"]
    [finding] = check(lines, "--python", "3.12").json["findings"]
    assert (finding["rule"], sorted(finding["packages"])) == ("no-wheel", ["one", "three", "two"])
    assert all(f"requirements.txt:{line}: " in finding["message"] for line in (3, 4, 5))
    assert "--python 3.10" in finding["fix"]
    assert check(None, "--python", "3.12", "--fix").json["edits"][0].endswith("==1.2")


def test_what_needs_an_unobtainable_pin_is_not_reported_again(check, old_wheels):
    old_wheels.add("user", "1.0", requires=["one==1.0"])
    assert found(check(["one==1.0", "user==1.0"], "--python", "3.12")) == [("no-wheel", 1)]


def test_all_that_a_new_torch_strands_is_one_finding(check):
    image = {"torchaudio": "2.11.0+cu128", "torchcodec": "0.11.0+cu128"}
    outcome = check(["torch==2.9.0"], image=image)
    finding = outcome.json["findings"][0]
    assert found(outcome) == [("torchvision-abi", 1)]
    assert set(finding["packages"]) == {"torch", "torchvision", "torchaudio", "torchcodec"}
    assert finding["fix"].startswith("torch==2.11.0, which is there already; or add torchvision<0.25 torchaudio<")
    assert found(check(None, "--ignore", "torchvision-abi,torchcodec-abi", image=image)) == [("torchaudio-abi", 1)]


def test_a_long_marker_is_left_out_of_a_conflict(check):
    outcome = check(["torch==2.8.0 ; os_name == 'posix'", "torchvision==0.24.0"])
    assert found(outcome)[0][0] == "declared-conflict"
    assert "os_name" not in outcome.stdout


def test_a_torch_that_nobody_named_is_blamed_on_what_moved_it(check, stack):
    stack.add("kernels", "1.0", requires=["torch>=2.16"])
    outcome = check(["peft", "kernels"], image={"torchcodec": "0.11.0+cu128"})
    assert found(outcome) == [("torchvision-abi", 2)]
    assert outcome.json["findings"][0]["message"].startswith("kernels brings torch 2.16.0, which breaks 2")


def test_a_pin_that_clashes_with_many_is_set_aside_early(check, stack):
    libraries = [f"lib{number}" for number in range(6)]
    stack.add("kit", "1.0", requires=[f"{name}==2.0" for name in libraries])
    for name in libraries:
        stack.add(name, "1.0")
        stack.add(name, "2.0")
    outcome = check(["kit==1.0", *(f"{name}==1.0" for name in libraries)])
    assert len(found(outcome)) == 2
    assert outcome.json["findings"][0]["fix"].startswith("lib0==2.0, or another release of kit")


def test_source_that_has_wheels_only_for_windows_is_not_called_a_windows_package(check, stack):
    stack.add("driver", "1.0", tag="cp312-cp312-win_amd64")
    stack.add("driver", "1.0", sdist=True)
    assert check(["driver"]).json["findings"][0]["fix"] == "have a compiler ready, or do without driver"
