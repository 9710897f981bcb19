"""Colab moves on: which list a command uses, and what becomes of a lock for the image before."""

import datetime
import json
from pathlib import Path

import pytest

from envforge.formats.lock_file import read_lock
from envforge.targets.colab import download_path, recorded_images
from support.live import HERE, LiveEnvironment
from support.machines import publish, published_files
from support.stack import IMAGE, rules_in, versions_in, write_freeze

LOCK = Path("requirements.colab-gpu.txt")
COMMAND = ("lock", "-t", "colab-gpu", "--json", "peft", "extra")
NEWER = IMAGE | {"torch": "2.14.1+cu130", "torchvision": "0.29.1+cu130", "numpy": "2.3.0", "filelock": "3.1"}
del NEWER["nvidia-cublas-cu12"]
OLD_LIST = "over 45 days old"


def freeze(versions):
    return "".join(f"{name}=={version}\n" for name, version in versions.items())


@pytest.fixture
def google(stack, monkeypatch):
    """Publishes a list on the loopback server, and forgets the one that was fetched before."""
    stack.add("torchvision", "0.29.1", requires=["torch==2.14.1", "pillow"])
    stack.add("pillow", "11.0")
    stack.add("extra", "1.0")
    monkeypatch.setenv("ENVFORGE_COLAB_LISTS", f"{stack.origin}/lists")

    def serve(versions):
        for name, text in published_files(freeze({**versions, "pillow": "11.0"})).items():
            stack.static[f"/lists/{name}"] = text.encode()
        download_path("colab-gpu").unlink(missing_ok=True)

    return serve


def fetches(stack):
    return sum("pip-freeze.gpu" in request.path for request in stack.requests)


def age_the_download(days):
    path = download_path("colab-gpu")
    day = datetime.date.today() - datetime.timedelta(days)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"date": day.isoformat()}))


@pytest.mark.parametrize(
    "command", [COMMAND, ("check", "-t", "colab-gpu", "torch"), ("dockerfile", "-t", "colab-gpu", "torch")]
)
def test_the_list_is_fetched_once_a_week(google, stack, envforge, command):
    google(NEWER)
    outcome = envforge(*command)
    assert (outcome.status, fetches(stack), OLD_LIST in outcome.stderr) == (0, 1, False)
    age_the_download(7)
    envforge(*command)
    assert fetches(stack) == 1
    age_the_download(8)
    envforge(*command)
    assert fetches(stack) == 2


@pytest.mark.parametrize("options", [["--image", "2026.07"], ["--preinstalled", "image.txt"], ["--offline"]])
def test_nothing_is_fetched_offline_or_when_the_user_chose_a_list(google, stack, envforge, options):
    google(NEWER)
    write_freeze(IMAGE)
    outcome = envforge("check", "-t", "colab-gpu", "torch", *options)
    assert (fetches(stack), OLD_LIST in outcome.stderr) == (0, options == ["--offline"])


@pytest.mark.parametrize(("days", "warns"), [(45, False), (46, True)])
def test_a_failed_fetch_leaves_the_newest_list_in_use(google, stack, envforge, days, warns):
    google(NEWER)
    envforge("targets", "show", "colab-gpu")
    age_the_download(days)
    stack.static["/lists/pip-freeze.gpu.txt"] = b"<html>Please log in</html>"
    outcome = envforge(*COMMAND)
    assert versions_in(outcome)["torch"] == "2.14.1"
    assert ("Could not fetch" in outcome.stderr, OLD_LIST in outcome.stderr) == (True, warns)


def test_another_mirror_is_read_at_once_and_off_forbids_an_update(google, envforge, monkeypatch):
    google(IMAGE)
    envforge(*COMMAND)
    monkeypatch.setenv("ENVFORGE_COLAB_LISTS", str(publish(Path("copy"), freeze=freeze(NEWER))))
    assert versions_in(envforge(*COMMAND))["torch"] == "2.14.1"
    monkeypatch.setenv("ENVFORGE_COLAB_LISTS", "off")
    assert envforge("targets", "update").status == 2


@pytest.mark.parametrize("again", [COMMAND, ("lock", "--json", LOCK)])
def test_only_the_images_pins_follow_the_image(google, stack, envforge, again):
    google(IMAGE)
    envforge(*COMMAND)
    google(NEWER)
    stack.add("extra", "2.0")
    outcome = envforge(*again)
    assert {"torch": "2.14.1", "numpy": "2.3.0", "extra": "1.0"}.items() <= versions_in(outcome).items()
    assert not any(package["replaces"] for package in outcome.json["packages"])


def test_a_lock_for_a_snapshot_moves_on_with_its_gpus_and_one_for_a_runtime_version_stays(google, envforge):
    google(NEWER)
    for image, expected in ((recorded_images("colab-gpu")[0], "latest"), ("2026.07", "2026.07")):
        assert envforge("lock", "-t", "colab-gpu", "--image", image, "--gpu", "L4", "torch").status == 0
        assert envforge("lock", LOCK).status == 0
        target = read_lock(LOCK).target
        assert (target.image, [gpu.name for gpu in target.gpus]) == (expected, ["L4"])


@pytest.mark.parametrize("kind", ["requirements", "pylock", "cell"])
def test_locked_judges_by_the_locks_own_image(google, stack, envforge, kind):
    command = (*COMMAND, "--format", kind)
    google(IMAGE | {"torchao": "0.10.0", "torch-xla": "2.9.0"})
    assert envforge(*command).json["remove"] == ["torch-xla"]
    google(NEWER)
    assert (envforge(*command, "--locked").status, fetches(stack)) == (0, 1)
    envforge("targets", "update")
    assert envforge(*command, "--locked").status == 0
    assert envforge(*command, "requests", "--locked").status == 1


def test_a_machine_with_an_older_list_does_not_take_a_lock_back(google, envforge, monkeypatch):
    google(NEWER)
    envforge(*COMMAND)
    text = LOCK.read_text()
    download_path("colab-gpu").unlink()
    monkeypatch.setenv("ENVFORGE_COLAB_LISTS", "off")
    assert (envforge(*COMMAND).status, LOCK.read_text()) == (0, text)


def test_a_damaged_record_of_the_image_is_refused(google, envforge):
    google(NEWER)
    envforge(*COMMAND)
    LOCK.write_text(LOCK.read_text().replace('"2.14.1+cu130"', '"new"'))
    assert envforge(*COMMAND).json["error"]["id"] == "damaged-lock"


@pytest.mark.parametrize(("asked", "torch"), [("torch", "2.14.1+cu130"), ("torch==2.11.0", "2.11.0")])
def test_build_on_a_newer_image_locks_again_and_keeps_torch_unless_asked(google, envforge, asked, torch):
    envforge("lock", "-t", "colab-gpu", *HERE, "--preinstalled", write_freeze(IMAGE), "peft", asked)
    text, live = LOCK.read_text(), LiveEnvironment(NEWER | {"pillow": "11.0"})
    outcome = envforge("build", "--system", "--env", live.root, "--json", "--no-validate")
    assert "newer than the lock's (torch is 2.14.1+cu130, not 2.11.0), so this locks again" in outcome.stderr
    assert (live.versions["torch"], live.versions["numpy"], live.versions["peft"]) == (torch, "2.3.0", "0.20.0")
    assert ("replaces-torch" in rules_in(outcome), LOCK.read_text()) == (asked != "torch", text)
