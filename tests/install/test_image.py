"""With stand-in engines. tests/real/test_images.py builds for real."""

import json
import shlex
from pathlib import Path

import pytest

from envforge.core.data import TEMPLATES_DIR
from envforge.core.distributions import DistFile, IndexSettings
from envforge.core.errors import DiskError, InputError, Refusal
from envforge.core.lock import Lock, LockedPackage
from envforge.core.options import ValidationOptions
from envforge.core.reporting import Reporter
from envforge.core.target import Target
from envforge.install.image import UNFIT_BASE, build_image
from envforge.install.project import Project

LOCK = Lock(Target("box", "cpu", "3.12"), (LockedPackage("torch", "2.9.0", (DistFile("", "", "a" * 64),)),), "")
VALIDATE = ValidationOptions()


def probe_output(status):
    stage = {"name": "train", "seconds": 1.0, "status": status, "detail": "so it went", "log": ""}
    events = [{"stage": stage}, {"ok": status == "passed", "device": "cpu"}]
    return "".join(f"#14 2.05 {json.dumps(event)}\n" for event in events)


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Puts a stand-in on an otherwise empty PATH. It keeps its arguments and its `pip` secret."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("ENVFORGE_ENGINE", raising=False)

    def install(name, *, lacks="nothing", prints=probe_output("passed"), status=0):  # noqa: B008
        Path(name).write_text(
            f"""#!/bin/sh
            case "$*" in "{lacks}") echo broken >&2; exit 1 ;; info | "buildx version") exit 0 ;; esac
            echo {name} "$@" > called
            for word; do case $word in --secret=id=pip,*) /bin/cp "${{word#*src=}}" secret ;; esac; done
            printf %s {shlex.quote(prints)}; exit {status}"""
        )
        Path(name).chmod(0o755)

    return install


def build(tag="mine:1", options=VALIDATE, **settings):
    settings = IndexSettings(**settings)
    return build_image(LOCK, tag, base_image=None, settings=settings, options=options, reporter=Reporter())


@pytest.mark.parametrize(
    ("docker_lacks", "podman_lacks", "used"),
    [("nothing", "nothing", "docker"), ("buildx version", "nothing", "podman"), ("info", "info", "buildah")],
)
def test_the_first_engine_that_works_builds(engine, docker_lacks, podman_lacks, used):
    engine("docker", lacks=docker_lacks)
    engine("podman", lacks=podman_lacks)
    engine("buildah")
    result = build()
    assert (result.ok, result.device, result.stages[0].name) == (True, "cpu", "train")
    assert Path("called").read_text().split()[0] == used


def test_without_an_engine_each_fault_is_named(engine):
    engine("docker", lacks="info")
    with pytest.raises(Refusal, match=r"(?s)`docker info` failed: broken.*podman: not installed"):
        build()


def test_a_failed_step_is_a_result_and_is_listed_once(engine):
    engine("docker", prints=probe_output("failed") * 2, status=1)
    result = build()
    assert (result.ok, [stage.status for stage in result.stages]) == (False, ["failed"])


def test_a_build_is_no_success_without_the_step_or_after_a_later_failure(engine):
    engine("docker", prints="")
    with pytest.raises(Refusal, match="no training step"):
        build()
    assert build(options=None).stages[0].status == "skipped"
    engine("docker", prints=probe_output("passed") + "no space left on device", status=1)
    with pytest.raises(DiskError):
        build()


def test_an_unfit_base_is_known_by_the_marker_that_the_scripts_print(engine):
    for script in ("prepare.sh", "cuda.sh"):
        assert UNFIT_BASE in (TEMPLATES_DIR / "docker" / script).read_text()
    engine("docker", prints=f"any words {UNFIT_BASE}", status=1)
    with pytest.raises(Refusal) as caught:
        build()
    assert caught.value.id == "unfit-base-image"


def test_the_default_index_travels_only_as_a_secret(engine, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2@index.example/simple")
    engine("docker")
    build()
    assert "index-url = https://me:hunter2@index.example/simple" in Path("secret").read_text()
    assert "index.example" not in Path("called").read_text()
    assert "--network" not in Path("called").read_text()


@pytest.mark.parametrize("tag", ['a"b', "a'b", "a$b", "a;b", "a>b", "a\n", "a:b\nc", "--push", "Upper", ""])
def test_a_tag_with_special_characters_is_refused(engine, tag):
    engine("docker")
    with pytest.raises(InputError, match="cannot name an image"):
        build(tag)
    assert not Path("called").exists()


def test_the_mounted_folders_are_made_before_the_image_is_run(engine):
    engine("docker")
    reporter, notes = Reporter(), []
    reporter.note = notes.append
    options = {"project": Project(command=("python", "train.py")), "options": VALIDATE, "reporter": reporter}
    build_image(LOCK, "mine", base_image=None, settings=IndexSettings(), **options)
    assert '  mkdir -p "$HOME/.cache/huggingface"\n  docker run' in notes[-1]
