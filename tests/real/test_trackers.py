"""The real trackers and stores under a trial, against a loopback server in a network namespace of their own."""

import shutil
import subprocess
from pathlib import Path

import pytest

from envforge.core.distributions import IndexSettings
from envforge.core.reporting import Reporter
from envforge.install.command import Command
from envforge.install.venv import build_venv
from support import recording_server
from support.fake_stack import lock_of
from support.real_stack import install
from support.remote_host import PORT, REMOTE, trial_beside_a_server

pytestmark = pytest.mark.real
LIBRARIES = ("huggingface_hub", "mlflow-skinny", "comet_ml", "wandb", "trackio", "aiohttp", "boto3")
OFFLINE = ("unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")

HUB = """
url, received = serve(lambda path, body: [] if "paths-info" in path else b"data")
os.environ.update(HF_ENDPOINT=url, HF_TOKEN="hf_test")
import hf_xet, huggingface_hub as hub

assert hub.create_repo("me/model").repo_id == "me/model"
future = hub.upload_file(path_or_fileobj=b"x", path_in_repo="x", repo_id="me/model", run_as_future=True)
assert future.result().commit_url
assert hub.create_bucket("me/store").bucket_id == "me/store"
hub.batch_bucket_files("me/store", add=[(b"x", "x")], delete=["old"])
hub.delete_bucket("me/store")
hub.delete_branch("me/model", branch="old")
hub.delete_tag("me/model", tag="v1")
hub.super_squash_history("me/model")
hub.update_repo_settings("me/model", private=True)
hub.move_repo("me/model", "me/other")
hub.delete_repo("me/model")
try:
    hf_xet.XetSession().new_upload_commit(endpoint=url)
    raise AssertionError("the native uploader started")
except PermissionError:
    assert [line for line, _ in received if not line.startswith("GET")] == [], received
assert hub.get_paths_info("me/model", ["x"]) == []
assert open(hub.hf_hub_download("me/model", "x")).read() == "data"
"""
MLFLOW = """
def answer(path, body):
    if "runs/get" in path:
        run = {"run_id": "a" * 32, "experiment_id": "7", "lifecycle_stage": "active", "status": "RUNNING"}
        return {"run": {"info": {**run, "artifact_uri": url + "/api/2.0/mlflow-artifacts/artifacts/7"}}}
    return b"data" if path.endswith("/weights.txt") and "?" not in path else {}

url, received = serve(answer)
os.environ["MLFLOW_TRACKING_URI"] = url
import mlflow

client = mlflow.MlflowClient(url)  # as Lightning's MLFlowLogger(tracking_uri=...) does
run_id = client.create_run(client.create_experiment("first")).info.run_id
client.log_metric(run_id, "loss", 0.5)
client.set_terminated(run_id, "FAILED")
assert client.get_run(run_id).data.metrics == {"loss": 0.5}
mlflow.set_tracking_uri(url)
mlflow.set_experiment("second")
with mlflow.start_run():
    mlflow.log_params({"rate": 1})
    mlflow.log_text("notes", "notes.txt")
client.create_registered_model("model")
client.create_run("7")
assert received == []
assert open(mlflow.artifacts.download_artifacts(run_id="a" * 32, artifact_path="weights.txt")).read() == "data"
client.log_metric("a" * 32, "loss", 0.5)
client.log_text("a" * 32, "notes", "notes.txt")
client.delete_run("a" * 32)
assert {line.split()[0] for line, _ in received} == {"GET"}, received
"""
COMET = """
url, received = serve()
os.environ.update(COMET_URL_OVERRIDE=url + "/clientlib/", TRACKIO_SERVER_URL=url + "?write_token=x", HF_ENDPOINT=url)
import comet_ml, trackio

for start in (comet_ml.Experiment, comet_ml.start):
    experiment = start(api_key="key")
    experiment.log_metric("loss", 0.5)
    experiment.end()
trackio.init("project", space_id="me/space")
trackio.log({"loss": 0.5})
trackio.finish()
assert [line for line, _ in received if not line.startswith("GET")] == [], received
"""
WANDB = """
import base64, hashlib
digest = base64.b64encode(hashlib.md5(b"data").digest()).decode()
project = {"id": "P", "internalId": "P", "name": "project", "entity": {"name": "me"}}
collection = {"__typename": "ArtifactSequence", "name": "set", "project": project}
version = {"versionIndex": 0, "aliases": [], "createdAt": "2026-01-01T00:00:00"}
artifact = {
    **version, "__typename": "Artifact", "id": "A", "artifactSequence": collection, "artifactType": {"name": "dataset"},
    "description": None, "metadata": None, "ttlDurationSeconds": -1, "ttlIsInherited": True, "tags": [], "size": 4,
    "state": "COMMITTED", "digest": "d", "digestAlgorithm": "MANIFEST_MD5", "commitHash": "c", "fileCount": 1,
    "updatedAt": None, "historyStep": None,
}

def answer(path, body):
    if path == "/manifest":
        policy = {"storagePolicy": "wandb-storage-policy-v1", "storagePolicyConfig": {}}
        return {**policy, "version": 1, "contents": {"x.txt": {"digest": digest, "size": 4, "birthArtifactID": "A"}}}
    if "graphql" not in path:
        return b"data"
    edges = [{"node": {"name": "x.txt", "directUrl": url + "/x"}}]
    files = {"pageInfo": {"hasNextPage": False, "endCursor": None}, "edges": edges}
    whole = {**artifact, "currentManifest": {"file": {"directUrl": url + "/manifest"}}, "files": files}
    member = {**version, "__typename": "ArtifactCollectionMembership", "id": "M", "artifactCollection": collection}
    member.update(artifact=whole, files=files)
    found = {"artifact": whole, "artifactCollectionMembership": member}
    found["artifactCollection"] = {**collection, "artifactMembership": member}
    server = {"viewer": {"id": "U", "entity": "me"}, "serverInfo": {"features": []}}
    return {"data": {**server, "project": found, "artifact": whole}}

url, received = serve(answer)
os.environ.update(WANDB_BASE_URL=url, WANDB_MODE="online")
import wandb

wandb.login(key="k" * 40)
seen = []

def train():
    run = wandb.init(entity="me", project="project", mode="online")
    run.log({"loss": 0.5})
    seen.append(dict(run.config))
    assert received == []
    assert open(run.use_artifact("set:latest").download() + "/x.txt").read() == "data"
    run.finish()

wandb.agent(wandb.sweep({"method": "grid", "parameters": {"rate": {"values": [1, 2]}}}), train, count=2)
assert seen == [{"rate": 1}]
wandb.Api().artifact("me/project/set:latest").delete()
assert [body for _, body in received if "mutation" in body] == []
"""
WANDB_OUT_OF_REACH = """
os.environ["WANDB_BASE_URL"] = "http://127.0.0.1:9"
import wandb
from wandb.sdk.lib.retry import Retry  # which releases of before 2026 send every request through

def refuse():
    raise ConnectionError

wandb.login(key="k" * 40)
run = wandb.init(mode="online")
for read in (lambda: run.use_artifact("me/project/set:latest"), Retry(refuse, retryable_exceptions=(ConnectionError,))):
    try:
        read()
        raise AssertionError("it read from nowhere")
    except (wandb.Error, ConnectionError) as error:
        assert "did not respond in time" not in str(error)
run.finish()
"""
STORES = """
url, received = serve(lambda path, body: b"data")
import asyncio, io, aiohttp, boto3

s3 = boto3.client("s3", endpoint_url=url, aws_access_key_id="k", aws_secret_access_key="s", region_name="us-east-1")
for megabytes in (1, 9):  # in one piece, and in parts
    s3.upload_fileobj(io.BytesIO(bytes(megabytes << 20)), "bucket", "last.pt")
native = boto3.s3.transfer.TransferConfig(preferred_transfer_client="crt")
s3.upload_fileobj(io.BytesIO(b"x"), "bucket", "last.pt", Config=native)
s3.delete_object(Bucket="bucket", Key="last.pt")
assert s3.get_object(Bucket="bucket", Key="x")["Body"].read() == b"data"

async def main():
    async with aiohttp.ClientSession(url) as session:
        async with session.post("/metrics", json={"loss": 0.5}) as response:
            assert await response.json() == {}
        assert await (await session.post("/graphql", json={"query": "{ a }"})).read() == b"data"

asyncio.run(main())
assert [line for line, _ in received] == ["GET /bucket/x", "POST /graphql"], received
"""


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    if not shutil.which("unshare") or subprocess.run([*OFFLINE, "true"]).returncode:
        pytest.skip("needs a network namespace")
    folder = tmp_path_factory.mktemp("trackers") / "venv"
    python = build_venv(lock_of(), folder, IndexSettings(no_index=True), Reporter())
    install(python, *LIBRARIES)
    shutil.copy(recording_server.__file__, next(folder.glob("lib/*/site-packages")))
    return folder


@pytest.mark.parametrize(
    "script",
    [HUB, MLFLOW, COMET, WANDB, WANDB_OUT_OF_REACH, STORES],
    ids=["hub", "mlflow", "comet", "wandb", "no-wandb", "stores"],
)
def test_a_sound_script_downloads_and_writes_nothing(venv, monkeypatch, script):
    Path("home").mkdir()
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.setenv("HF_HOME", str(Path("home/hub").absolute()))
    Path("train.py").write_text(f"import os\nfrom recording_server import serve\n{script}")
    attempt = Command((*OFFLINE, "python", "train.py"), trial=True).run(venv, seconds=120)
    assert attempt.ok, attempt.output[-1500:]


def test_the_hubs_native_downloader_gets_out_and_a_websocket_does_not(venv):
    Path("train.py").write_text(f"""
import asyncio, contextlib, os, aiohttp, hf_xet
os.environ["HF_XET_CLIENT_RETRY_MAX_ATTEMPTS"] = "0"
url = "http://{REMOTE}:{PORT}"
group = hf_xet.XetSession().new_file_download_group(endpoint=url, token="t", token_expiry_unix_secs=2**33)
with contextlib.suppress(RuntimeError), group:  # the server's answer is no file
    group.start_download_file(hf_xet.XetFileInfo("a" * 64, 4), os.path.abspath("weights"))

async def main():
    async with aiohttp.ClientSession(url) as session:
        await session.get("/page")
        await session.ws_connect("/socket")

asyncio.run(main())
""")
    result = trial_beside_a_server(venv, "python", "train.py", HF_HOME=str(Path("hub").absolute()))
    reads = [line.split("/")[-1] for line in result["received"] if line.startswith("GET")]
    assert (reads, result["refusal"].partition(":")[0]) == (["a" * 64, "page"], "unguarded-connection")
