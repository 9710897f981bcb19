import json
from dataclasses import replace
from pathlib import Path

import pytest

from envforge.index import shipped
from envforge.index.client import Index, IndexSettings, Reporter
from envforge.maintenance.shipped_wheels import describe_image
from envforge.targets.colab import COLAB_TARGETS, colab_target


@pytest.mark.parametrize("name", COLAB_TARGETS)
def test_the_newest_images_torch_locks_from_compat_alone(envforge, name):
    outcome = envforge("lock", "-t", name, "--offline", "--json", "torch")
    assert outcome.status == 0, outcome.stdout
    assert "torch" in [each["name"] for each in outcome.json["packages"] if each["preinstalled"]]


class TestWithALoopbackIndexAsPypi:
    @pytest.fixture(autouse=True)
    def recorded(self, server, monkeypatch, tmp_path):
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        server.add("torch", "2.8.0", tag="cp313-cp313-manylinux_2_28_x86_64")
        server.add("demo", "1.0", requires=["torch"])
        server.add("demo", "1.0", requires=["torch"], sdist=True)
        Path("freeze.txt").write_text("torch==2.8.0\ndemo==1.0\n")
        target = replace(colab_target("colab-gpu"), preinstalled={"demo": "1.0"})
        with Index(IndexSettings(), Reporter()) as index:
            releases = dict(describe_image(target, index))
        (tmp_path / f"{shipped.platform_of(target)}.json").write_text(json.dumps(releases))
        monkeypatch.setattr(shipped, "FOLDER", tmp_path)
        monkeypatch.setattr("envforge.index.client.pypi_url", lambda: server.url)
        monkeypatch.setenv("ENVFORGE_CACHE_DIR", str(tmp_path / "empty"))
        server.requests.clear()

    @pytest.fixture
    def lock(self, envforge, server):
        def run(*arguments):
            outcome = envforge(
                "lock", "-t", "colab-gpu", "--preinstalled", "freeze.txt", "-o", "-", "demo", "--quick", *arguments
            )
            assert outcome.status == 0, outcome.stderr
            return outcome.stdout, any("demo" in request.path for request in server.requests)

        return run

    def test_the_lock_is_the_same_without_a_request(self, lock):
        text, asked = lock()
        assert not asked
        assert lock("--upgrade") == (text, True)

    def test_pylock_gets_real_urls(self, lock, server):
        assert f"{server.origin}/files/demo-1.0-py3-none-any.whl" in lock("--format", "pylock")[0]

    def test_another_index_is_always_asked(self, lock, monkeypatch):
        monkeypatch.setattr("envforge.index.client.pypi_url", lambda: "another")
        assert lock()[1]

    def test_the_index_is_asked_when_the_shipped_wheel_is_refused(self, lock, server):
        Path("source.txt").write_text("--no-binary demo\n")
        assert server.add("demo", "1.0", requires=["torch"], sdist=True).sha256 in lock("source.txt")[0]
