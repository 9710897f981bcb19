"""Every secret here is made up, and joined at run time so that no scanner takes this file for a leak."""

import base64
import gzip
import io
import json
import lzma
import random
import socket
import string
import tarfile
import zipfile
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.core.options import ImageOptions
from envforge.core.reporting import Reporter
from envforge.install.project import read_project
from envforge.install.secrets import find_secret
from envforge.install.selection import SECRET, UNREADABLE, select_files

CHANCE = random.Random(21)


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(CHANCE.choices(alphabet, k=length))


HEX = made_up(40, "0123456789abcdef")
HF = "hf_" + made_up(34, string.ascii_letters)
AWS = "AKIA" + made_up(16, string.ascii_uppercase)
KEY_HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"
JWT = ".".join(
    base64.urlsafe_b64encode(part).decode().rstrip("=") for part in (b'{"alg":"HS256"}', b'{"a":12}', b"x" * 30)
)


def line_of_secret(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    secret = find_secret(Path(name))
    return secret and secret.line


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", f"login({HF!r})"),
        ("a.py", f"wandb.login(key='{HEX}')"),
        ("a.py", f"os.environ['WANDB_API_KEY'] = '{HEX}'"),
        ("a.py", f"os.getenv('COMET_API_KEY', '{made_up(25)}')"),
        ("a.py", f"parser.add_argument('--api-key', type=str, default='{made_up(32)}')"),
        ("a.py", f"headers = {{'Authorization': 'Bearer {made_up(40)}'}}"),
        ("a.py", f"use('ghp_{made_up(36)}')"),
        ("a.py", f"use('github_pat_{made_up(22)}_{made_up(59)}')"),
        ("a.py", f"use('sk-proj-{made_up(80)}')"),
        ("a.py", f"use('{JWT}')"),
        ("a.py", "connect(password='tr0ub4dor')"),
        ("a.py", "API_KEY = 'hunter2'"),
        ("a.py", "login(token='hunter2')"),
        ("a.py", "config = {'client_secret': 'correcthorse'}"),
        ("a.py", "parser.add_argument('--hf-token', type=str, default='hunter2')"),
        ("a.sh", "python train.py --wandb-api-key hunter2 --fast"),
        ("a.yaml", "access_token: hunter2"),
        ("a.py", f'PEM = """{KEY_HEADER}\n{made_up(64)}\n"""'),
        ("a.sh", f"wandb login {HEX}"),
        ("a.sh", "export MLFLOW_TRACKING_PASSWORD=tr0ub4dor"),
        ("a.sh", f"git clone https://{HEX}@example.org/a.git"),
        ("a.yaml", f"id: {AWS}"),
        ("a.yaml", f"aws_secret_access_key: {made_up(13)}/{made_up(12)}/7{made_up(12)}"),
        ("a.yaml", f"hook: https://hooks.slack.com/services/T{made_up(8)}/B{made_up(8)}/{made_up(24)}"),
        ("a.yaml", "storage: postgresql://optuna:S3CRET!@db/studies"),
        ("a.json", json.dumps({"private_key": f"{KEY_HEADER}\n{made_up(64)}"})),
        ("requirements.txt", f"--index-url https://example.org/{made_up(16)}/simple"),
        ("pyproject.toml", f'url = "https://example.org/{made_up(24)}/simple"'),
        ("envforge.toml", f'extra-index-url = ["https://example.org/{made_up(24)}/"]'),
        ("uv.lock", f'source = {{ registry = "https://example.org/{made_up(24)}/pypi" }}'),
        ("a.sh", "curl -s -u bob:tr0ub4dor https://example.org/x"),
        ("a.sh", "wget --user bob --password tr0ub4dor https://example.org/x"),
        ("a.sh", "sshpass -p tr0ub4dor scp a b:"),
        ("a.sh", "docker login -u bob -p tr0ub4dor example.org"),
        ("a.py", 'get(url, auth=("bob", "tr0ub4dor"))'),
        *(("a.ipynb", json.dumps([f"id{gap}{token}\n"])) for gap in ("\t", "\n", "\x1b[32m") for token in (HF, AWS)),
        ("a.ipynb", json.dumps([f'wandb.login(key="{HEX}")'])),
    ],
    ids=lambda value: value[:12],
)
def test_a_secret_is_found_on_its_line_without_the_network(name, text, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    assert line_of_secret(name, f"first\n{text}\n") == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", 'curl -u "bob:$PASS1" x; docker login -u bob --password-stdin; mkdir -p run123; sshpass -p "$P1" ssh'),
        ("a.toml", 'url = "https://example.org/${TOKEN}/simple"; index-url = "https://example.org/whl/cu121"'),
        ("a.py", "pad_token = 'extra0'; token = 'something'; key = 'layer1'; api_key = key_2024; secret = 'API_KEY'"),
        ("a.py", "private_key = 'id_2024.pem'; api_key = 'your_key_1'; print('the access token expired2day')"),
        ("a.py", "token = os.environ['HF_TOKEN']; password = getpass(); api_key = args.api_key"),
        ("a.py", "key = 'model.layers.0.self_attn.q_proj.weight'; pad_token = '<|reserved_special_token_250|>'"),
        ("a.py", "key = Wav2Vec2ForSequenceClassification; OpenAI(api_key='EMPTY')"),
        ("a.py", f"from_pretrained(name, revision='{HEX}'); cache_key = '{HEX}'"),
        ("a.py", "download(key='data/ImageNet1K/v2/T5/XL/b8'); load(key='resnet50v2b16lr3e4')"),
        ("a.py", f"sample_token = '{HEX[:32]}'"),
        ("a.py", f"if line == '{KEY_HEADER}': pass"),
        ("a.py", "url = f'https://{user}:{password}@host'; connect(password='your_password')"),
        ("a.py", f"login({HF!r})  # pragma: allowlist secret"),
        ("a.sh", "pip install -i https://__token__:${TOKEN}@example.org/simple git+ssh://git@example.org/a"),
        ("a.yaml", "password: ${oc.env:PASSWORD}\napi_key: null\ntoken: ${{ secrets.HF_TOKEN }}"),
        ("requirements.txt", f"tokenizers==1 --hash=sha256:{HEX}{HEX[:24]}\na @ git+https://example.org/a@{HEX}"),
        ("a.ipynb", json.dumps({"image/png": made_up(5000) + AWS + made_up(5000)})),
    ],
    ids=lambda value: value[:12],
)
def test_ordinary_text_is_no_secret(name, text):
    assert line_of_secret(name, text) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_encoding_and_the_line_ends_do_not_matter(encoding):
    assert line_of_secret("a.py", f"# café\r\nkey = '{HEX}'\r\n", encoding) == 2


@pytest.mark.parametrize("filler", ["\n", " "])
def test_a_secret_is_found_far_into_a_file_and_across_two_blocks(filler):
    before = ("x " * 511 + "x" + filler) * 4096
    text = before[:-10] + f" {HF} "
    assert line_of_secret("a.txt", text) == text.count("\n") + 1


def test_in_data_only_the_shape_of_a_token_counts():
    Path("a.jsonl").write_text(f'{{"key": "{HEX}"}}\n{{"text": "{HF}"}}\n')
    assert find_secret(Path("a.jsonl"), is_data=True).line == 2


def test_the_images_command_holds_no_secret():
    with pytest.raises(InputError, match="--cmd holds a Hugging Face token") as raised:
        read_project(ImageOptions(cmd=f"python train.py --token {HF}"), Reporter())
    assert HF not in str(raised.value)


def zipped(name, content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("empty.txt", "")
        archive.writestr(name, content)
    return packed.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:bz2") as archive:
        for member, data in (("first.txt", b"x" * 7800), (name, content)):
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def test_archives_are_scanned_inside_or_left_out():
    leak = f"login({HF!r})".encode()
    sound = {"vocab.txt.gz": gzip.compress(b"a b"), "tool.whl": zipped("a.py", "x = 1"), "a.tbz": tarred("a.py", b"")}
    leaking = {"old.whl": zipped("a.py", leak), "b.tbz": tarred("app/.env", b"A=1"), "c.py.xz": lzma.compress(leak)}
    leaking["nested.bak"] = tarred("inner.zip", zipped("a.py", leak))
    unreadable = {"cut.whl": sound["tool.whl"][:-30], "a.7z": b"7z\xbc\xaf\x27\x1c"}
    for name, content in (sound | leaking | unreadable).items():
        Path("app").mkdir(exist_ok=True)
        Path("app", name).write_bytes(content)
    selection = select_files(["app"])
    assert {path.name for path in selection.files.values()} == sound.keys()
    left_out = {Path(place).name: why for place, why in selection.left_out.items()}
    assert left_out == dict.fromkeys(leaking, SECRET) | dict.fromkeys(unreadable, UNREADABLE)
    assert list(select_files(["app/a.7z"]).files) == ["app/a.7z"]
    with pytest.raises(InputError, match=r"in app/\.env"):
        select_files(["app/b.tbz"])


def test_a_checkpoints_weights_are_data():
    Path("model.pt").write_bytes(zipped("model/data/0", b"\x93://\xe1:\x7fq3z\x85k@w"))
    assert list(select_files(["model.pt"]).files) == ["model.pt"]
