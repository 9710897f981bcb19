"""A token in a URL's path or query opens the index, and is written and shown nowhere."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envforge.core.text import without_credentials
from envforge.core.url_variables import (
    VARIABLE,
    as_written,
    expand_outside_urls,
    expand_url,
    expand_variables,
    hide_tokens,
    split_tokens,
)
from support.fake_stack import THIS_PYTHON
from support.index_server import LoopbackIndex
from support.stack import versions_in
from support.wheels import make_wheel

TOKEN = "Zx81Kq7LmP3w"
TARGET = ["-t", "cpu", "--python", THIS_PYTHON]
LOCK = Path("requirements.cpu.txt")


@pytest.fixture
def guarded(stack):
    """The URL of an index whose links hold its token too, outside its own folder."""
    with LoopbackIndex() as index:
        wheel = index.add("corp", "1.0")
        index.static[f"/{TOKEN}/files/{wheel.filename}"] = wheel.data
        link = f"{index.origin}/{TOKEN}/files/{wheel.filename}#sha256={wheel.sha256}"
        index.static[f"/{TOKEN}/simple/corp/"] = f'<a href="{link}">x</a>'.encode()
        yield f"{index.origin}/{TOKEN}/simple"


def places_with_the_token(outcomes):
    files = [*Path().glob("*.cpu.*"), *Path().glob("wheels/*"), *Path(os.environ["ENVFORGE_CACHE_DIR"]).rglob("*")]
    found = [path for path in files if path.is_file() and TOKEN.encode() in path.read_bytes()]
    return found + [outcome for outcome in outcomes if TOKEN in json.dumps(outcome)]


@pytest.mark.parametrize("way", ["file", "option", "whole variable", "uv", "UV_INDEX"])
def test_a_token_in_an_indexs_path_is_written_nowhere(envforge, guarded, monkeypatch, way):
    line = {"file": f"--extra-index-url {guarded}", "whole variable": "--extra-index-url ${OURS}"}.get(way, "")
    Path("requirements.in").write_text(f"{line}\ncorp\n")
    option = ["--extra-index-url", guarded] if way == "option" else []
    monkeypatch.setenv("UV_INDEX" if way == "UV_INDEX" else "OURS", guarded)
    if way == "uv":
        monkeypatch.delenv("UV_NO_CONFIG")
        Path("uv.toml").write_text(f'[[index]]\nurl = "{guarded}"')
    locks = [["lock", *TARGET, "--format", kind, "--json"] for kind in ("requirements", "pylock", "cell")]
    uses = [["lock", LOCK, "--locked"], ["check", LOCK, "--json"], ["build", LOCK, "--no-validate"]]
    outcomes = [
        envforge(*command, *option, "-v")
        for command in (*locks, *uses, ["download", "pylock.cpu.toml", "-o", "wheels"])
    ]
    assert [outcome.stderr for outcome in outcomes if outcome.status] == []
    assert places_with_the_token(outcomes) == []


@pytest.mark.parametrize("place", ["/{token}/files/{name}", "/files/{name}?token={token}"])
def test_a_token_in_a_wheels_url_is_written_nowhere(envforge, guarded, place):
    url = guarded.partition(f"/{TOKEN}")[0] + place.format(token=TOKEN, name="corp-1.0-py3-none-any.whl")
    Path("requirements.in").write_text(f"corp @ {url}\nnumpy\n")
    locks = [["lock", *TARGET, "--format", kind, "--json"] for kind in ("requirements", "pylock", "cell")]
    uses = [["lock", LOCK, "--locked"], ["check", LOCK], ["download", LOCK, "-o", "wheels"]]
    outcomes = [envforge(*command, "-v") for command in (*locks, *uses, ["build", LOCK, "--no-validate"])]
    assert [outcome.stderr for outcome in outcomes if outcome.status] == []
    assert places_with_the_token(outcomes) == []
    assert "corp" not in versions_in(envforge("lock", LOCK, "--remove", "corp", "--json"))


def test_the_lock_installs_for_whoever_exports_the_token(envforge, guarded, monkeypatch):
    envforge("lock", *TARGET, "--extra-index-url", guarded, "corp")
    (name,) = set(VARIABLE.findall(LOCK.read_text()))
    refused = envforge("build", LOCK, "--no-validate")
    assert (refused.status, name in refused.stderr) == (2, True)
    monkeypatch.setenv(name, TOKEN)
    assert envforge("build", LOCK, "--no-validate").status == 0
    subprocess.run([sys.executable, "-m", "pip", "install", "--dry-run", "-q", "-r", LOCK], check=True)


def test_a_token_in_a_query_is_sent_and_not_written(envforge, stack):
    stack.add("corp", "1.0")
    outcome = envforge("lock", *TARGET, "-i", f"{stack.url}?token={TOKEN}", "corp", "--json")
    assert versions_in(outcome)["corp"] == "1.0"
    assert places_with_the_token([outcome]) == []


def test_a_failure_does_not_show_the_token(envforge, stack):
    stack.fail(TOKEN, 401)
    outcome = envforge("lock", *TARGET, "-i", f"{stack.origin}/{TOKEN}/simple", "corp", "--json", "-v")
    assert (outcome.status, places_with_the_token([outcome])) == (3, [])


@pytest.mark.parametrize("line", ["--find-links {page}\ncorp", "corp @ {wheel}"])
def test_uvs_failure_does_not_show_the_token(envforge, stack, monkeypatch, line):
    monkeypatch.setenv("FEED", TOKEN)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    name, stack.static[f"/{TOKEN}/corp-1.0-py3-none-any.whl"] = make_wheel("corp", "1.0")
    stack.static[f"/{TOKEN}/"] = f'<a href="{name}">x</a>'.encode()
    page = f"{stack.origin}/${{FEED}}/"
    Path("requirements.in").write_text(line.format(page=page, wheel=page + name))
    assert envforge("lock", *TARGET).status == 0
    stack.fail(name, 403)
    outcome = envforge("build", "--no-validate", "-v", "--json")
    assert (outcome.status, "${FEED}" in outcome.stderr, places_with_the_token([outcome])) == (3, True, [])


@pytest.mark.parametrize("named_in", ["link", "metadata"])
def test_a_server_cannot_ask_for_a_variable(envforge, stack, monkeypatch, named_in):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    url = f"{stack.origin}/${{HF_TOKEN}}/corp-1.0-py3-none-any.whl"
    stack.static["/simple/corp/"] = f'<a href="{url}">x</a>'.encode()
    stack.add("top", "1.0", requires=[f"corp @ {url}" if named_in == "metadata" else "corp"])
    envforge("lock", *TARGET, "top")
    assert (bool(stack.paths("HF_TOKEN")), stack.paths(TOKEN)) == (True, [])


def test_a_variables_new_value_is_not_answered_from_the_cache(envforge, stack, monkeypatch):
    for version, channel in (("1.0", "stable"), ("2.0", "nightly")):
        stack.add("corp", version, variant=channel)
        Path("requirements.in").write_text(f"--extra-index-url {stack.url}/${{CHANNEL}}\ncorp\n")
        monkeypatch.setenv("CHANNEL", channel)
        assert versions_in(envforge("lock", *TARGET, "-o", "-", "--json"))["corp"] == version


@pytest.mark.parametrize(
    ("written", "value", "hidden"),
    [
        ("https://h.example/${V}/simple", TOKEN, True),
        ("https://h.example/${V}", f"{TOKEN}/simple", True),
        ("https://h.example/a-1-py3-none-any.whl?key=${V}", TOKEN, True),
        ("https://h.example/${V}", f"{TOKEN}/a-1-py3-none-any.whl", True),
        ("${V}", f"https://h.example/{TOKEN}/a-1-py3-none-any.whl?sig={TOKEN}", True),
        ("${V}/a.zip", f"https://h.example/{TOKEN}", True),
        ("git+https://h.example/${V}/a.git@main", TOKEN, True),
        ("git+https://h.example/a.git@${V}", TOKEN, False),
        ("https://h.example/a-${V}-py3-none-any.whl", TOKEN, False),
        ("https://${V}.example/simple", TOKEN, False),
    ],
)
def test_where_a_variable_is_kept(monkeypatch, written, value, hidden):
    monkeypatch.setenv("V", value)
    kept = expand_outside_urls(written)
    assert expand_url(kept, {}) == expand_variables(written)
    assert (TOKEN not in kept, as_written(kept) == written) == (hidden, hidden)
    assert expand_outside_urls(kept) == kept


@pytest.mark.parametrize(
    "path",
    [
        f"{TOKEN}/org/python/simple/",
        "t/ab-plain-words/simple",
        "token/plainwords/a-1-py3-none-any.whl",
        f"simple?token={TOKEN}",
        "9f" * 24 + "/simple",
        "9f" * 20 + "/org/simple/",
        "9f" * 16 + "/simple/a/a-1-py3-none-any.whl",
    ],
)
@pytest.mark.parametrize("login", ["", "me:pw@"])
def test_a_token_moves_to_the_login_and_back(path, login):
    url = f"https://{login}h.example/{path}"
    hidden = hide_tokens(url)
    assert len(VARIABLE.findall(without_credentials(hidden))) == 1
    assert (expand_url(*split_tokens(hidden)), hide_tokens(hidden)) == (url, hidden)


@pytest.mark.parametrize(
    "path",
    [
        "whl/torch-2.1.0+cu121.html",
        "packaging/wheels/py310_cu118_pyt201/download.html",
        "aiinfra/PublicPackages/_packaging/onnxruntime-cuda-12/pypi/simple/",
        "rocm/manylinux/rocm-rel-6.1.3/",
        "mmcv/dist/cu118/torch2.0.0/index.html",
        "whl/cu12torch2.4cxx11abi/tokenizers/",
        "api/v4/projects/12345678/packages/pypi/simple",
        "repository/pypi-k8s-team/simple",
        "org/flash-attention/releases/download/v2.7.0rc1post2/a-1-py3-none-any.whl",
        f"packages/ab/cd/{'9f' * 30}/a-1.tar.gz",
        "33f460b17a54acb3b6cc0b03f4a17876cff5eafd",
    ],
)
def test_an_ordinary_path_is_no_token(path):
    assert hide_tokens(f"https://h.example/{path}") == f"https://h.example/{path}"


@pytest.mark.parametrize("variable", ["FEED_TOKEN", "GITLAB_PAT", "REPO_PASS"])
@pytest.mark.parametrize("url", ["https://h.example/{}/simple", "git+https://h.example/{}/a.git@main"])
def test_a_token_that_a_shell_expanded_gets_its_variables_name(monkeypatch, variable, url):
    monkeypatch.setenv(variable, "plainwords")
    assert hide_tokens(url.format("plainwords")) == url.format(f"${{{variable}}}")


def test_a_repositorys_owner_name_and_revision_are_no_token():
    url = f"git+https://h.example/{TOKEN}/secret-T2I4K.git@{'9f' * 20}"
    assert hide_tokens(url) == url


def test_a_token_in_a_git_url_is_sent_and_not_written(envforge, stack):
    Path("app").mkdir()
    Path("app/pyproject.toml").write_text('[project]\nname = "app"\nversion = "1"\ndependencies = ["numpy"]\n')
    git = ["git", "-C", "app", "-c", "user.name=t", "-c", "user.email=t@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in ("init -q", "add .", "commit -qm first", "update-server-info"):
        subprocess.run([*git, *arguments.split()], check=True)
    for file in filter(Path.is_file, Path("app/.git").rglob("*")):
        stack.static[f"/{TOKEN}/org/app.git/{file.relative_to('app/.git')}"] = file.read_bytes()
    Path("requirements.in").write_text(f"app @ git+{stack.origin}/{TOKEN}/org/app.git\n")
    outcomes = [
        envforge(*command, "-v") for command in (["lock", *TARGET], ["lock", LOCK, "--locked"], ["check", LOCK])
    ]
    assert [outcome.stderr for outcome in outcomes if outcome.status] == []
    assert places_with_the_token(outcomes) == []


def test_a_token_in_the_mirror_of_torchs_index_is_written_nowhere(envforge, stack, monkeypatch):
    with LoopbackIndex(style="torch") as mirror:
        version = versions_in(envforge("lock", *TARGET, "torch", "-o", "-", "--json"))["torch"]
        wheel = mirror.add("torch", f"{version}+cpu", variant="cpu")
        mirror.static[f"/{TOKEN}{wheel.path}"] = wheel.data
        link = f'<a href="/{TOKEN}{wheel.path.replace("+", "%2B")}#sha256={wheel.sha256}">x</a>'
        mirror.static[f"/{TOKEN}/whl/cpu/torch/"] = link.encode()
        monkeypatch.setenv("ENVFORGE_TORCH_INDEX", f"{mirror.origin}/{TOKEN}/whl")
        uses = [["lock", LOCK, "--locked"], ["build", LOCK, "--no-validate"], ["download", LOCK, "-o", "wheels"]]
        outcomes = [envforge(*command, "-v") for command in (["lock", *TARGET, "torch"], *uses)]
    assert [outcome.stderr for outcome in outcomes if outcome.status] == []
    assert (mirror.origin in LOCK.read_text(), places_with_the_token(outcomes)) == (True, [])
