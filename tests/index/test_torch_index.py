"""PyTorch's index in its real form: two hosts, and folders that the user names beyond the builds of torch itself."""

import time
from pathlib import Path

import pytest

from envforge.index import session
from support.fake_stack import THIS_PYTHON
from support.stack import publish_stack, versions_in
from support.torch_index import TorchIndex

TARGET = ["-t", "cpu", "--python", THIS_PYTHON, "--json"]
LOCK = Path("requirements.cpu.txt")
NIGHTLY = "2.17.0.dev20261230"


@pytest.fixture
def torch_index(server, stack, monkeypatch):
    publish_stack(server)
    index = stack.enter_context(TorchIndex())
    index.add("cpu", "torch", "2.16.0+cpu", "filelock")
    index.add("cpu", "torchvision", "0.29.2+cpu", "torch==2.16.0")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    monkeypatch.setenv("ENVFORGE_TORCH_INDEX", index.url)
    return index


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(session, "_IMPATIENT_SECONDS", 0.3)


def locked(envforge, *lines):
    Path("requirements.in").write_text("\n".join(lines))
    return versions_in(envforge("lock", *TARGET))


def test_the_lock_needs_only_the_host_of_the_pages(torch_index, envforge):
    assert locked(envforge, "torch", "torchvision")["torchvision"] == "0.29.2+cpu"
    assert envforge("build", "--no-validate").status == 0
    assert torch_index.files.requests == []


@pytest.mark.parametrize("fault", [403, 503, "login"])
def test_the_linked_host_serves_if_that_one_lacks_the_files(torch_index, envforge, fault):
    torch_index.pages.fail(r"\.whl", fault)
    assert locked(envforge, "torch")["torch"] == "2.16.0+cpu"
    assert f"torch @ {torch_index.files.url}/cpu/" in LOCK.read_text()


@pytest.mark.parametrize("fault", [403, "reset", "stall"])
def test_the_default_build_serves_if_neither_host_sends_a_file(torch_index, envforge, impatient, fault):
    for host in (torch_index.pages, torch_index.files):
        host.fail(r"\.whl$", fault)  # the metadata alone would be enough to lock
    outcome = envforge("lock", *TARGET, "torch")
    assert versions_in(outcome)["torch"] == "2.16.0"
    assert "PyTorch's index does not answer" in outcome.stderr


@pytest.mark.parametrize(("timeout", "torch"), [("", "2.11.0"), ("30", "2.16.0+cpu")])
def test_a_slow_page_is_passed_over_unless_the_user_allows_the_time(
    torch_index, envforge, impatient, monkeypatch, timeout, torch
):
    def slowly(request, page=torch_index.pages._page):
        time.sleep(0.6 if "torchvision" in request.path else 0)
        return page(request)

    monkeypatch.setattr(torch_index.pages, "_page", slowly)
    monkeypatch.setenv("PIP_TIMEOUT", timeout)
    assert locked(envforge, "torch", "torchvision")["torch"] == torch


@pytest.mark.parametrize(
    ("lines", "torch"),
    [
        (["--pre", "torch"], f"{NIGHTLY}+cpu"),
        ([f"torch=={NIGHTLY}"], f"{NIGHTLY}+cpu"),
        (["torch"], "2.16.0+cpu"),
        (["--pre", "torch<2.17"], "2.16.0+cpu"),
    ],
)
def test_a_nightly_is_taken_if_asked_for_and_its_folder_answers_403_for_the_rest(torch_index, envforge, lines, torch):
    torch_index.add("nightly/cpu", "torch", f"{NIGHTLY}+cpu", "filelock")
    torch_index.add("nightly/cpu", "torchvision", "0.32.0.dev20261230+cpu", f"torch=={NIGHTLY}")
    vision = ["torchvision"] if len(lines) == 2 else []
    versions = locked(envforge, f"--extra-index-url {torch_index.url}/nightly/cpu", *lines, *vision, "requests")
    assert (versions["torch"], versions["requests"]) == (torch, "2.33.0")
    assert envforge("build", "--no-validate").status == 0


@pytest.mark.parametrize("line", ["-f {}/lts/1.8/torch_lts.html", "--extra-index-url {}/lts/1.8/cpu"])
def test_the_long_term_build_locks(torch_index, envforge, line):
    wheel = torch_index.add("lts/1.8/cpu", "torch", "1.8.2+cpu")
    torch_index.pages.static["/whl/lts/1.8/torch_lts.html"] = f'<a href="cpu/{wheel.filename}">torch</a>'.encode()
    options = [*line.format(torch_index.url).split(), "torch==1.8.2+cpu"]
    assert versions_in(envforge("lock", "-t", "cpu", "--python", "3.8", "--json", *options))["torch"] == "1.8.2+cpu"


@pytest.mark.parametrize("line", ["--extra-index-url {}/cpu", "-f {}/torch_stable.html", "-f {}/cpu/torch_stable.html"])
def test_a_pin_with_a_builds_label_comes_from_that_folder_and_nothing_else_does(torch_index, envforge, line):
    torch_index.add("cpu", "demo", "1.0+cpu")
    torch_index.add("cpu", "requests", "99")
    versions = locked(envforge, line.format(torch_index.url), "demo==1.0+cpu", "requests")
    assert versions.items() >= {"demo": "1.0+cpu", "requests": "2.33.0"}.items()
    assert versions_in(envforge("lock", LOCK, "--upgrade", "--json")) == versions
    assert envforge("build", "--no-validate").status == 0


def test_another_publishers_wheel_may_have_that_label(torch_index, serve, envforge):
    other = serve()
    other.add("demo", "0.6+cpu")
    lines = (f"--extra-index-url {torch_index.url}/cpu", f"-f {other.url}/demo/", "demo==0.6+cpu")
    assert locked(envforge, *lines)["demo"] == "0.6+cpu"
    assert envforge("build", "--no-validate").status == 0


def test_what_is_built_there_needs_no_label(torch_index, server, envforge):
    torch_index.add("cpu", "flash-attn-3", "3.0.0")
    torch_index.add("cpu", "torchrec", "1.4.0+cpu", "fbgemm-gpu")
    torch_index.add("cpu", "fbgemm-gpu", "1.4.0+cpu")
    server.add("fbgemm-gpu", "1.4.0")
    versions = locked(envforge, f"--index-url {torch_index.url}/cpu", "flash-attn-3", "torchrec")
    assert versions.items() >= {"flash-attn-3": "3.0.0", "fbgemm-gpu": "1.4.0+cpu"}.items()
    assert envforge("build", "--no-validate").status == 0
