from pathlib import Path

import pytest

from support.findings import found


@pytest.fixture
def fixed(check):
    """The lines after --fix, which must leave no error."""

    def run(lines, *options, **machine):
        outcome = check(lines, "--fix", *options, **machine)
        assert (outcome.status, found(outcome)) == (0, []), outcome.stderr
        assert check(None, *options, **machine).status == 0
        return [line for line in Path("requirements.txt").read_text().splitlines() if not line.startswith("#")]

    return run


def test_a_bound_is_added_rather_than_a_pin_moved(fixed, stack):
    stack.add("torch", "2.2.2", requires=["numpy"])
    assert fixed(["torch==2.2.2"]) == ["torch==2.2.2", "numpy<2"]


def test_the_bound_joins_the_users_own_line(fixed, stack):
    stack.add("torch", "2.2.2")
    lines = fixed(["torch==2.2.2", 'NumPy >= 1.20 ; os_name == "posix"'])
    assert lines == ["torch==2.2.2", 'NumPy >= 1.20,< 2 ; os_name == "posix"']


def test_the_companion_moves_and_torch_stays(fixed):
    assert fixed(["torch==2.9.0", "torchvision==0.23.0"]) == ["torch==2.9.0", "torchvision==0.24.0"]


def test_a_pin_moves_no_further_than_it_must(fixed):
    assert fixed(["torch==2.16.0"], "--gpu", "V100", target="gcp-vm") == ["torch==2.10.0"]
    assert fixed(["torch"], "--gpu", "V100", target="gcp-vm") == ["torch<2.11"]


def test_a_cpu_label_is_dropped_on_a_gpu(fixed):
    assert fixed(["torch==2.9.0+cpu"], target="gcp-vm") == ["torch==2.9.0"]


def test_a_tpu_package_is_taken_off_a_gpu(fixed):
    assert fixed(["torch", "torch_xla==2.9.0"], target="gcp-vm") == ["torch"]


def test_stale_bystanders_get_bounds(fixed):
    assert fixed(["peft"], image={"torchao": "0.10.0"}) == ["peft", "torchao>=0.18.0"]
    assert fixed(["torch==2.9.0"], image={}) == ["torch==2.9.0", "torchvision<0.25"]


def test_a_large_old_extension_moves_to_a_release_with_a_wheel(fixed, stack):
    stack.add("solver", "1.0", tag="cp39-cp39-manylinux1_x86_64", size=9_000_000)
    stack.add("solver", "1.0", sdist=True)
    for version in ("2.0", "3.0"):
        stack.add("solver", version, tag="cp312-cp312-manylinux1_x86_64")
    assert fixed(["solver==1.0"], "--python", "3.12") == ["solver==2.0"]


def test_separate_faults_are_all_mended(fixed):
    lines = fixed(["torch==2.10.0", "torchvision==0.23.0", "peft", "torchao==0.10.0", "filelock==3.0"])
    assert lines == ["torch==2.10.0", "torchvision==0.25.0", "peft", "torchao==0.18.0", "filelock==3.0"]


def test_what_no_edit_can_mend_stays_and_is_reported(check):
    outcome = check(["tortch", "torch==2.9.0", "torchvision==0.23.0"], "--fix")
    assert (outcome.status, found(outcome)) == (1, [("missing-package", 1)])
    assert Path("requirements.txt").read_text() == "tortch\ntorch==2.9.0\ntorchvision==0.24.0\n"


def test_an_ignored_error_is_not_fixed(check):
    lines = ["peft", "torchao==0.10.0"]
    assert check(lines, "--fix", "--ignore", "peft-torchao-floor").json["edits"] == []
    assert Path("requirements.txt").read_text().split() == lines


def test_an_old_torch_moves_to_the_images_and_takes_its_companion_along(fixed, stack):
    stack.add("torch", "2.1.2", tag="cp39-cp39-manylinux1_x86_64")
    stack.add("torchvision", "0.16.2", tag="cp39-cp39-manylinux1_x86_64", requires=["torch==2.1.2"])
    assert fixed(["torch==2.1.2", "torchvision==0.16.2"], image={}) == ["torch==2.11.0", "torchvision==0.26.0"]


def test_what_is_too_old_for_the_python_moves_up_even_if_an_antique_would_do(fixed, stack):
    stack.add("core", "1.0", tag="cp39-cp39-manylinux1_x86_64")
    stack.add("app", "1.0")
    stack.add("app", "2.0", requires=["core", "client==2.0"])
    stack.add("app", "3.0", requires=["client==3.0"])
    for version in ("2.0", "3.0"):
        stack.add("client", version)
    assert fixed(["app==2.0", "client==2.0"], "--python", "3.12") == ["app==3.0", "client==3.0"]


def test_a_modules_name_becomes_its_distribution(fixed, stack):
    stack.add("pyyaml", "6.0")
    assert fixed(["torch", "yaml", "json"]) == ["torch", "pyyaml"]


def test_a_windows_package_gets_a_marker(fixed, stack):
    stack.add("winapi", "306", tag="cp312-cp312-win_amd64")
    assert fixed(["torch", "winapi==306"]) == ["torch", 'winapi==306 ; sys_platform == "win32"']


def test_a_wheel_for_another_python_gives_way_to_a_release_that_fits(fixed, stack):
    url = f"{stack.origin}/torch_xla-1.9-cp37-cp37m-linux_x86_64.whl"
    assert fixed(["torch==2.8.0", url], "--python", "3.12") == ["torch==2.8.0", "torch-xla<2.9"]
    assert (
        fixed([f"{url} ; os_name == 'posix'", "torch==2.9.0"], "--python", "3.12")[0]
        == "torch-xla ; os_name == 'posix'"
    )


def test_a_pin_does_not_move_to_a_release_that_has_only_source(fixed, stack):
    stack.add("engine", "1.0", requires=["torch==2.1.2"], tag="cp38-abi3-manylinux1_x86_64")
    stack.add("engine", "1.1", sdist=True)
    stack.add("engine", "2.0", requires=["torch"], tag="cp38-abi3-manylinux1_x86_64")
    assert fixed(["engine==1.0"]) == ["engine==2.0"]


def test_in_a_freeze_for_an_older_python_only_what_must_move_does(fixed, stack):
    for number in range(70):
        stack.add(f"p{number}", "1.0", **({"tag": "cp39-cp39-manylinux1_x86_64"} if number % 5 == 0 else {}))
        for version in ("1.1", "2.0"):
            stack.add(f"p{number}", version)
    lines = fixed([f"p{number}==1.0" for number in range(70)], "--python", "3.12")
    assert lines == [f"p{number}=={'1.0' if number % 5 else '1.1'}" for number in range(70)]


def test_of_two_pins_the_one_moves_that_takes_no_other_along(fixed, stack):
    stack.add("engine", "1.0", requires=["numpy>=2.1", "filelock==3.0"])
    stack.add("engine", "2.0", requires=["filelock==3.1"])
    assert fixed(["engine==1.0", "numpy==1.26.4", "filelock==3.0"]) == ["engine==1.0", "numpy==2.1.3", "filelock==3.0"]


def test_a_placeholder_becomes_the_package_that_it_stands_for(fixed, stack):
    for name, version in (("sklearn", "0.0"), ("sklearn", "0.0.post12"), ("scikit-learn", "1.7.0")):
        stack.add(name, version)
    assert fixed(["torch", "sklearn"]) == ["torch", "scikit-learn"]


def test_a_pin_that_the_images_triton_breaks_moves(fixed, stack):
    stack.add("torch", "2.11.0", requires=["triton==3.6.0"], tag="py3-none-manylinux1_x86_64")
    for name, version in (("triton", "3.1.0"), ("triton", "3.6.0"), ("scipy", "1.16.0")):
        stack.add(name, version)
    for version in ("0.45.0", "0.50.2"):
        stack.add("bitsandbytes", version, requires=["torch"])
    options = "--ignore", "bitsandbytes-cuda"
    assert fixed(["bitsandbytes==0.45.0"], *options, image={"triton": "3.6.0"}) == ["bitsandbytes==0.50.2"]


def test_fix_moves_a_pin_that_would_have_to_be_compiled(envforge, stack):
    stack.add("speedups", "1.0", tag="cp38-cp38-manylinux2014_x86_64")
    stack.add("speedups", "1.0", sdist=True)
    stack.add("speedups", "1.1")
    Path("r.txt").write_text("torch\nnumpy\nspeedups==1.0\n")
    assert envforge("check", "r.txt", "-t", "cpu").status == 0
    outcome = envforge("check", "r.txt", "-t", "cpu", "--fix", "--json")
    assert (outcome.json["edits"], outcome.json["findings"]) == (["change speedups==1.0 to speedups==1.1"], [])
