import codecs
import json
import random
import re
from pathlib import Path

import pytest

from envforge.core.errors import Origin
from envforge.core.requirements import Edit
from envforge.formats.edit import rewrite
from envforge.formats.inputs import read_inputs
from envforge.formats.requirement import parse_requirement

NAMES = ["aa", "bb", "cc", "dd"]
SOURCE = ["# café\n", "if x:\n", "    !pip install aa bb==1\n", "%pip install -q 'cc>1' \\\n", "  dd"]
SAMPLES = {
    "r.txt": "# café\naa\nbb==1  # why\npip install 'cc>1' \\\n  dd",
    "pyproject.toml": '# café\n[project]\nname = "p"\ndependencies = [\n  "aa", "bb==1",\n  "cc>1",  # why\n  "dd"\n]',
    "environment.yml": "# café\ndependencies:\n- pip:\n  - aa\n  - bb==1  # why\n  - 'cc>1'\n  - dd",
    "n.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": SOURCE}]}, indent=1, ensure_ascii=False),
    "s.py": '# café\nos.system("pip install aa bb==1")\nsubprocess.run(["pip", "install",\n  "cc>1",\n  "dd"])',
}
ENCODINGS = [(b"", name) for name in ("utf-8", "cp1252")]
ENCODINGS += [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")]


@pytest.mark.parametrize("name", SAMPLES)
def test_any_edits_keep_the_encoding_and_line_ends(edited, name):
    chance = random.Random(name)
    for _ in range(40):
        steps = [f"add {chance.choice(NAMES)} new{number}<2" for number in range(chance.randrange(3))]
        for package in chance.sample(NAMES, chance.randint(1, 4)):
            steps.append(chance.choice([f"remove {package}", f"replace {package} {package}>=1,<2"]))
        chance.shuffle(steps)
        clean = SAMPLES[name] + chance.choice(["", "\n"])
        expected = edited(name, clean, *steps)
        bom, encoding = chance.choice(ENCODINGS)
        endings = chance.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
        saved = "".join(chance.choice(endings) if each == "\n" else each for each in clean)
        after = edited(name, bom + saved.encode(encoding), *steps)
        assert after.startswith(bom)
        text = after[len(bom) :].decode(encoding)
        assert re.sub(r"\r\n?", "\n", text) == expected
        assert set(re.findall(r"\r\n?|\n", text)) <= set(endings)
        assert expected.endswith("\n") == clean.endswith("\n")


def test_mixed_line_ends_stay_on_their_lines(edited):
    assert edited("r.txt", "a\r\nb\nc\rd", "add a x", "add b y", "add d z") == "a\r\nx\r\nb\ny\nc\rd\rz"


def test_a_notebooks_diff_shows_the_cell():
    Path("n.ipynb").write_text(SAMPLES["n.ipynb"], encoding="utf-8")
    [change], _ = rewrite([Edit("replace", read_inputs(["n.ipynb"]).requirements[0], "aa<2")])
    assert change.diff.startswith("--- n.ipynb:cell 1\n")
    assert '-    !pip install aa bb==1\n+    !pip install "aa<2" bb==1\n' in change.diff


@pytest.mark.parametrize(
    ("origin", "reason"),
    [
        (Origin(), "command line"),
        (Origin("<stdin>", 1), "standard input"),
        (Origin("https://example.org/r.txt", 1), "a URL"),
        (Origin("pylock.toml", 1), "pylock"),
        (Origin("gone.txt", 1), "not a regular file"),
        (Origin("r.txt", 1), "not found"),
        (Origin("r.txt", 9), "not found"),
    ],
)
def test_edits_that_are_refused(origin, reason):
    Path("r.txt").write_text("other\n")
    Path("pylock.toml").write_text('lock-version = "1.0"\n')
    changes, [(_, given)] = rewrite([Edit("remove", parse_requirement("a", origin))])
    assert changes == []
    assert reason in given


def test_a_diff_can_always_be_printed():
    Path("n.ipynb").write_text(r'{"cells": [{"cell_type": "code", "source": "!pip install a # \ud83d"}]}')
    [change], _ = rewrite([Edit("replace", read_inputs(["n.ipynb"]).requirements[0], "a==2")])
    assert change.diff.encode().endswith(b"+!pip install a==2 # \\ud83d\n")


def test_a_lock_is_refused(envforge, stack):
    assert envforge("lock", "numpy", "-t", "cpu", "-o", "lock.txt").status == 0
    _, [(_, reason)] = rewrite([Edit("remove", parse_requirement("numpy", Origin("lock.txt", 1)))])
    assert "envforge lock" in reason


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "torch==2.8.0  # café\r\ntorchvision==0.24.0"),
        ("pyproject.toml", '[project]\r\nname = "p"\r\ndependencies = ["torch==2.8.0", "torchvision==0.24.0"]'),
        ("environment.yml", "dependencies:\n- pip:\n  - torch==2.8.0\n  - torchvision==0.24.0\n"),
        ("n.ipynb", '{"cells":[{"cell_type":"code","source":"!pip install torch==2.8.0 torchvision==0.24.0"}]}'),
        ("s.py", "os.system('pip install torch==2.8.0 torchvision==0.24.0')\n"),
    ],
)
def test_fix_from_end_to_end(envforge, stack, name, text):
    real = Path("real")
    real.write_bytes(text.encode("utf-16"))
    real.chmod(0o640)
    Path(name).symlink_to(real)
    command = ("check", name, "-t", "cpu", "--python", "3.12", "--json")
    assert envforge(*command).status == 1
    assert envforge(*command, "--fix").status == 0
    fixed = real.read_bytes()
    assert fixed in [text.replace(*move).encode("utf-16") for move in (("0.24.0", "0.23.0"), ("2.8.0", "2.9.0"))]
    assert Path(name).is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    again = envforge(*command, "--fix")
    assert (again.status, again.json["edits"], real.read_bytes()) == (0, [], fixed)
