"""A login, however it is given, opens the index and is found nowhere afterwards."""

import base64
import subprocess
from urllib.parse import quote

import pytest

from envforge.core.data import cache_dir
from support.fake_stack import THIS_PYTHON
from support.images import contents
from support.index_server import LoopbackIndex
from support.stack import IMAGE, rules_in, write_freeze
from support.wheels import source_tree

LOGIN = ("me", "hunter2@x")
ESCAPED = quote(LOGIN[1])
TRACES = (b"hunter2", base64.b64encode(":".join(LOGIN).encode()))
COMMON = ("-t", "cpu", "--python", THIS_PYTHON, "-v")
COMMANDS = [
    *(("lock", "--format", kind) for kind in ("requirements", "pylock", "cell")),
    ("check", "--json"),
    ("dockerfile",),
    ("build", "--no-validate"),
]


def private(url, password=ESCAPED):
    return url.replace("://", f"://{LOGIN[0]}:{password}@")


def serve_repository(index, folder):
    """As plain files, which git reads by its "dumb" protocol."""
    folder.mkdir()
    for name, text in source_tree("demo", "1.0").items():
        (folder / name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "one"], ["update-server-info"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    index.static |= {f"/demo.git/{name}": data for name, data in contents(folder / ".git").items()}
    return f"git+{index.origin}/demo.git"


@pytest.fixture(params=["option", "file", "variable", "pip", "extra", "links", "wheel", "git"])
def given(request, stack, monkeypatch, tmp_path_factory):
    """The arguments that give the login in one of the ways, and the server that asks for it."""
    way, folder = request.param, tmp_path_factory.mktemp("input")
    monkeypatch.setenv("TOKEN", ESCAPED)
    with LoopbackIndex(auth=LOGIN) as second:
        wheel = second.add("demo", "1.0")
        lines = {
            "file": f"--index-url {private(stack.url)}",
            "variable": f"--index-url {private(stack.url, '${TOKEN}')}",
            "extra": f"--extra-index-url {private(second.url)}\ndemo",
            "links": f"--find-links {private(second.url)}/demo/\ndemo",
            "wheel": f"demo @ {private(wheel.url)}",
            "git": way == "git" and f"demo @ {private(serve_repository(second, folder / 'demo'))}",
        }
        server = stack if way in ("option", "file", "variable", "pip") else second
        server.auth = LOGIN
        if way == "pip":
            monkeypatch.setenv("PIP_INDEX_URL", private(stack.url))
        (folder / "requirements.in").write_text(f"{lines.get(way, '')}\ntorch==2.11.0\n")
        yield (folder / "requirements.in", *(("-i", private(stack.url)) if way == "option" else ())), server


def leaks(outcomes):
    places = {**contents("."), **contents(cache_dir())}
    places |= {each.stdout + each.stderr: (each.stdout + each.stderr).encode() for each in outcomes}
    return [place for place, data in places.items() if any(trace in data for trace in TRACES)]


def test_a_login_that_works_is_written_nowhere(envforge, given):
    arguments, _ = given
    outcomes = [envforge(*command, *COMMON, *arguments) for command in COMMANDS]
    assert leaks(outcomes) == []
    assert [each.stderr for each in outcomes if each.status] == []


def test_a_login_also_serves_to_complete_an_overlay(envforge, given):
    overlay = ("-t", "colab-gpu", "--python", THIS_PYTHON, "--preinstalled", write_freeze(IMAGE))
    outcome = envforge("build", "--no-validate", "-v", *overlay, *given[0])
    assert outcome.status == 0, outcome.stderr
    assert leaks([outcome]) == []


def test_a_login_that_is_refused_is_shown_nowhere(envforge, given):
    arguments, server = given
    server.auth = ("me", "another")
    outcomes = [envforge(command, "--json", *COMMON, *arguments) for command in ("lock", "check")]
    assert leaks(outcomes) == []
    locked, checked = outcomes
    assert locked.status == 3
    if "demo @" in arguments[0].read_text():  # `check` judges the rest of a file whose URL it cannot reach
        assert "not-judged" in rules_in(checked)
    else:
        assert checked.status == 3


def test_a_login_does_not_follow_a_redirect(stack, envforge):
    stack.auth = LOGIN
    with LoopbackIndex() as other:
        wheel = other.add("demo", "1.0")
        stack.add("demo", "1.0")
        stack.fail(wheel.path, 302, headers={"Location": wheel.url})
        for command in (("lock",), ("build", "--no-validate")):
            other.requests.clear()
            assert envforge(*command, *COMMON, "-i", private(stack.url), "demo").status == 0
            assert other.requests
            assert not any(trace.decode() in str(other.requests) for trace in TRACES)


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2#x", "hunter2?x", "hunter2 x"])
@pytest.mark.parametrize("way", ["option", "file"])
def test_a_password_that_should_have_been_escaped_is_shown_nowhere(stack, envforge, tmp_path_factory, way, password):
    file = tmp_path_factory.mktemp("input") / "requirements.in"
    file.write_text(f"-i {private(stack.url, password)}\ntorch\n")
    arguments = (file,) if way == "file" else ("-i", private(stack.url, password), "torch")
    assert leaks([envforge(command, "--json", *COMMON, *arguments) for command in ("lock", "dockerfile")]) == []
