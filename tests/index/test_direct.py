import hashlib
import os
import shutil
import subprocess

import pytest

from envforge.core.errors import InputError, NetworkError
from support.wheels import make_sdist, make_wheel, source_tree


def project(version):
    return f'[project]\nname = "demo"\nversion = "{version}"\ndependencies = ["six"]\n'


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, "-C", "repository", *arguments], text=True).strip()


@pytest.fixture
def repository(tmp_path):
    """Its URL, and the commits of versions 1.0 (tag v1, branch fix/one) and 2.0."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    folder, commits = tmp_path / "repository", {}
    (folder / "inner").mkdir(parents=True)
    git("init", "-q")
    (folder / "inner/pyproject.toml").write_text(project("9.0"))
    for version in ("1.0", "2.0"):
        (folder / "pyproject.toml").write_text(project(version))
        git("add", ".")
        git("commit", "-qm", version)
        commits[version] = git("rev-parse", "HEAD")
    git("tag", "-am", "one", "v1", "HEAD~")
    git("branch", "fix/one", "HEAD~")
    return f"git+{folder.as_uri()}", commits


@pytest.mark.parametrize("ref", ["", "@v1", "@fix/one", "@{}", "@{:.8}"])
def test_git_is_pinned_to_a_commit(client, repository, ref):
    url, commits = repository
    version = "1.0" if ref else "2.0"
    source = client().pin(url + ref.format(commits[version]) + "#egg=demo")
    assert (source.kind, source.url, source.commit) == ("git", url, commits[version])
    assert str(source.metadata.version) == version


@pytest.fixture
def replace_git(repository, tmp_path, monkeypatch):
    """Put a shell script in front of git."""

    def replace(script):
        path = tmp_path / "bin/git"
        path.parent.mkdir()
        path.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("git")} "$@"\n')
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")

    return replace


@pytest.mark.parametrize("ref", ["", "@{}", "@{:.8}"])
def test_a_shallow_repository(client, repository, replace_git, tmp_path, monkeypatch, ref):
    monkeypatch.setenv("GIT_NO_LAZY_FETCH", "1")
    url, commits = repository
    git("clone", "-q", "--depth=1", url.removeprefix("git+"), str(tmp_path / "shallow"))
    # A partial clone of it would start processes without end, so a regression must fail before git runs.
    replace_git('case "$*" in *--filter*) exit 1;; esac')
    shallow = f"git+{(tmp_path / 'shallow').as_uri()}"
    source = client().pin(shallow + ref.format(commits["2.0"]))
    assert (source.commit, str(source.metadata.version)) == (commits["2.0"], "2.0")
    with pytest.raises(InputError, match="has no branch, tag or commit"):
        client().pin(f"{shallow}@{commits['1.0']}")


def test_git_that_hangs_is_ended(client, repository, replace_git, monkeypatch):
    monkeypatch.setattr("envforge.index.git._TIMEOUT_SECONDS", 0.2)
    replace_git("sleep 100")
    with pytest.raises(NetworkError, match="timed out"):
        client().pin(repository[0])


def test_a_subdirectory_of_a_commit_is_remembered(client, repository):
    url, commits = repository
    pinned = f"{url}@{commits['1.0']}#subdirectory=inner"
    first = client().pin(pinned)
    shutil.rmtree("repository")
    assert client(offline=True).pin(pinned) == first
    assert (first.subdirectory, str(first.metadata.version)) == ("inner", "9.0")


@pytest.mark.parametrize(
    ("ending", "id"),
    [
        ("@absent", "unknown-git-ref"),
        ("@" + "a" * 40, "unknown-git-ref"),
        ("@--help", "invalid-git-ref"),
        ("#subdirectory=../x", "invalid-subdirectory"),
        ("#subdirectory=absent", "unusable-source"),
        ("-absent", "git"),
    ],
)
def test_a_bad_git_requirement(client, repository, ending, id):
    with pytest.raises(InputError) as caught:
        client().pin(repository[0] + ending, build=True)
    assert caught.value.id == id


def test_git_over_http_with_a_login(server, client, repository, tmp_path, cache_files, log):
    git("update-server-info")
    root = tmp_path / "repository/.git"
    server.static = {f"/r/{path.relative_to(root)}": path.read_bytes() for path in root.rglob("*") if path.is_file()}
    server.auth, url = ("me", "s3cret"), f"git+{server.origin}/r"
    with pytest.raises(NetworkError):
        client().pin(url + "@v1")
    source = client().pin(url.replace("://", "://me:s3cret@") + "@v1")
    assert (source.url, source.commit) == (url, repository[1]["1.0"])
    assert client(offline=True).pin(url + "@v1") == source
    assert "s3cret" not in str([log.lines, *(path.read_bytes() for path in cache_files())])


@pytest.mark.parametrize("make", [make_wheel, make_sdist])
@pytest.mark.parametrize("local", [True, False])
def test_an_archive_is_pinned_to_its_hash(server, client, tmp_path, make, local):
    filename, data = make("demo", "1.0", requires=["six"])
    (tmp_path / filename).write_bytes(data)
    url = (tmp_path / filename).as_uri() if local else server.add_file("demo", filename, data).url
    with pytest.raises(NetworkError, match="listed with 0000"):
        client().pin(f"{url}#sha256={'0' * 64}")
    source = client().pin(url)
    assert (source.file.sha256, source.metadata.requires) == (hashlib.sha256(data).hexdigest(), ("six",))
    assert client(offline=True).pin(url) == source


def test_a_url_whose_content_changes(server, client):
    for version in ("1.0", "2.0"):
        server.static["/main.tar.gz"] = make_sdist("demo", version)[1]
        assert str(client(refresh=True).pin(server.origin + "/main.tar.gz").metadata.version) == version


def test_a_folder_is_read_afresh_each_time(client, tmp_path):
    (tmp_path / "pyproject.toml").write_text(project("1.0"))
    assert client().pin(tmp_path.as_uri()).metadata.requires == ("six",)
    for name, text in source_tree("demo", "2.0", requires=["attrs"]).items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="build code"):
        client().pin(tmp_path.as_uri())
    source = client().pin(tmp_path.as_uri(), build=True)
    assert (source.kind, source.metadata.requires) == ("directory", ("attrs",))


def test_urls_that_cannot_be_locked(client, tmp_path):
    for url in (f"hg+{tmp_path.as_uri()}", f"{tmp_path.as_uri()}/absent.zip", f"{tmp_path.as_uri()}/bad.whl"):
        with pytest.raises(InputError):
            client().pin(url)
