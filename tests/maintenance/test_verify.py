"""Real installs of tiny wheels. The planted fault: transformers from 4.42 on calls what accelerate has from 0.33 on."""

import dataclasses
import json
from datetime import date
from pathlib import Path

import pytest
import tomli
from packaging.version import Version

from envforge.core.data import cache_dir
from envforge.core.versions import covers
from envforge.maintenance.verify import calendar
from envforge.maintenance.verify import run as verifying
from envforge.maintenance.verify.ledger import without_paths
from envforge.maintenance.verify.rules import merge
from envforge.matrix.load import by_package, load_matrix, parse_rule
from support.fake_stack import THIS_PYTHON, torch_files
from support.index_server import LoopbackIndex

SCRIPT = """\
import importlib, sys
with open({log!r}, "a") as log:
    print(*sys.argv[1:], file=log)
for name in sys.argv[1:]:
    importlib.import_module(name.replace("-", "_"))
"""
BROKEN = ["torch==2.9.0", "transformers==4.44.0", "accelerate==0.30.0"]
TRUE_RULE = {"id": "planted", "package": "transformers", "limits": "accelerate", "cases": {">=4.42": ">=0.33"}}


@pytest.fixture(autouse=True)
def index(monkeypatch, tmp_path):
    Path("script.py").write_text(SCRIPT.format(log=str(tmp_path / "runs.txt")))
    with LoopbackIndex() as index:
        for version in "2.8.0", "2.9.0":
            index.add("torch", version, requires=["numpy"], files=torch_files(version), uploaded="2024-03-01T00:00:00Z")
        index.add("numpy", "1.26.4", files={"numpy/__init__.py": "ones = range\n"})
        index.add("peft", "0.10.0", requires=["transformers<4.43"])
        for step in range(6):
            uploaded = f"2024-0{step + 1}-01T00:00:00Z"
            uses = {"transformers/__init__.py": "import accelerate\n" + "accelerate.train\n" * (step >= 2)}
            index.add("transformers", f"4.{40 + step}.0", requires=["accelerate"], files=uses, uploaded=uploaded)
            offers = {"accelerate/__init__.py": "train = 1\n" * (step >= 3)}
            index.add("accelerate", f"0.{30 + step}.0", files=offers, uploaded=uploaded)
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        use_rules(monkeypatch)
        yield index


def use_rules(monkeypatch, *tables):
    rules = by_package(rule for table in tables for rule in parse_rule({"message": "", "evidence": "", **table}))
    monkeypatch.setattr(verifying, "load_matrix", lambda: dataclasses.replace(load_matrix(), rules=rules))


@pytest.fixture
def verify(envforge):
    def run(*arguments, sets=(), script=("--script", "script.py")):
        Path("sets.jsonl").write_text("".join(json.dumps({"requirements": each}) + "\n" for each in sets))
        source = ["--from", "sets.jsonl"] if sets else []
        return envforge("matrix", "verify", "--json", "--into", "out", *script, *source, *arguments)

    return run


def recorded():
    return [json.loads(line) for line in Path("out/trials.jsonl").read_text().splitlines()]


def runs():
    return Path("runs.txt").read_text().splitlines()


def test_a_surprise_is_bisected_to_the_pair_and_becomes_a_rule(verify):
    outcome = verify(sets=[BROKEN, [*BROKEN[:1], "transformers==4.43.0", "accelerate==0.31.0"]])
    assert (outcome.status, outcome.json["missed"]) == (1, 2)
    [bisection] = outcome.json["bisections"]  # the second set has the same cause
    assert {edge["package"]: (edge["last"], edge["turned"]) for edge in bisection["edges"]} == {
        "transformers": ("4.42.0", "4.41.0"),
        "accelerate": ("0.32.0", "0.33.0"),
    }
    [table] = tomli.loads(Path("out/ran.toml").read_text())["rule"]
    [rule] = parse_rule(table)
    assert rule.evidence.startswith("ran: ")
    assert rule.symptom == "AttributeError: module 'accelerate' has no attribute 'train'"
    # transformers 4.45 fails too, but it never ran.
    assert [minor for minor in range(40, 46) if covers(rule.versions, Version(f"4.{minor}"))] == [42, 43, 44]
    assert [minor for minor in range(29, 36) if not covers(rule.allowed, Version(f"0.{minor}"))] == [30, 31, 32]
    merge(Path("out/ran.toml"), [Path("out/ran.toml")])
    merge(Path("merged.toml"), [Path("out/ran.toml")] * 2)
    assert Path("merged.toml").read_text() == Path("out/ran.toml").read_text()


def test_a_run_resumes_and_leaves_no_venv(verify):
    first = verify("--no-bisect", sets=[BROKEN])
    assert recorded()[0]["freeze"] == ["accelerate==0.30.0", "numpy==1.26.4", "torch==2.9.0", "transformers==4.44.0"]
    with Path("out/trials.jsonl").open("a") as file:
        file.write('{"python": "3.')
    second = verify("--no-bisect", sets=[BROKEN, ["torch==2.9.0"]])
    assert second.json["trials"][0] == first.json["trials"][0]
    assert runs() == ["torch transformers accelerate", "torch"]
    assert json.loads(Path("out/trials.jsonl").read_text().splitlines()[-1])["works"]
    assert not list(cache_dir().glob("trials-*"))
    assert not Path("out/ran.toml").exists()


def test_a_reused_venv_keeps_nothing_of_the_last_trial(verify):
    Path("script.py").write_text("import peft")
    outcome = verify("--no-bisect", sets=[["torch", "peft"], ["torch"]])
    assert [trial["works"] for trial in outcome.json["trials"]] == [True, False]


def test_both_sides_of_a_true_rule_hold_no_surprise(verify, monkeypatch):
    use_rules(monkeypatch, TRUE_RULE, {**TRUE_RULE, "id": "on-tpu", "when": {"accelerator": "tpu"}})
    monkeypatch.setattr(verifying, "adapters", dict)  # their proofs need real releases
    outcome = verify("--jobs", 2)
    assert (outcome.status, list(outcome.json["skipped"])) == (0, ["on-tpu"])
    assert {(*trial["requirements"][1:3], trial["works"]) for trial in outcome.json["trials"]} == {
        ("transformers==4.43.0", "accelerate==0.32.0", False),
        ("transformers==4.43.0", "accelerate==0.33.0", True),
        ("transformers==4.41.0", "accelerate==0.32.0", True),
        ("transformers==4.42.0", "accelerate==0.32.0", False),
    }


def test_a_rule_that_claims_too_much_is_traced_to_its_true_edge(verify, monkeypatch):
    use_rules(monkeypatch, {**TRUE_RULE, "cases": {">=4.42": ">=0.35"}})
    outcome = verify("--rule", "planted")
    assert (outcome.status, outcome.json["rules"]) == (1, [])
    assert outcome.json["bisections"][0]["edges"] == [
        {"package": "accelerate", "start": "0.34.0", "last": "0.33.0", "turned": "0.32.0"}
    ]


def test_shards_share_out_the_same_random_sets_and_redraw_what_uv_refuses(verify):
    def drawn(*arguments):
        trials = verify("--no-bisect", "--random", 4, "--torch", "2.9.0", *arguments).json["trials"]
        assert all(trial["works"] is not None and trial["requirements"][0] == "torch==2.9.0" for trial in trials)
        return [trial["requirements"] for trial in trials]

    whole = drawn("--seed", 1)
    assert len(whole) == 4
    assert drawn("--seed", 1, "--shard", "1/2") + drawn("--seed", 1, "--shard", "2/2") == whole
    assert drawn("--seed", 2) != whole


def test_locked_installs_the_lock_and_records_a_refusal(verify, index):
    index.add("torchaudio", "2.8.0")
    index.add("torchaudio", "2.9.0")
    outcome = verify("--locked", sets=[["torch==2.8.0", "torchaudio"], ["torch==2.9.0", "torchaudio==2.8.0"]])
    assert (outcome.json["worked"], outcome.json["not_run"]) == (1, 1)
    locked, refused = recorded()
    assert "torchaudio==2.8.0" in locked["freeze"]  # uv would take 2.9.0
    assert (refused["works"], refused["locked"]) == (None, True)


def test_the_probe_is_the_default(verify, index):
    index.add("torch", "2.10.0", files=torch_files("2.10.0", on_step="pass"))
    outcome = verify("--no-bisect", sets=[["torch==2.10.0"], ["torch==2.9.0"]], script=())
    stuck, learning = outcome.json["trials"]
    assert "does not learn" in stuck["errors"][0]
    assert learning["works"]


def test_a_package_that_the_probe_does_not_know_is_imported(verify, index):
    index.add("pyarrow", "26.0.0", files={"pyarrow/__init__.py": "raise ImportError('needs NumPy 2')"})
    [trial] = verify("--no-bisect", sets=[["torch", "pyarrow"]], script=()).json["trials"]
    assert (trial["errors"], trial["blamed"]) == (["ImportError: needs NumPy 2"], ["numpy", "pyarrow"])


def test_nothing_run_is_no_success(verify):
    outcome = verify(sets=[["torch==9"]])
    assert (outcome.status, outcome.json["not_run"]) == (1, 1)


def test_a_trial_that_is_killed_is_no_evidence(verify):
    Path("script.py").write_text("import os; os.kill(os.getpid(), 9)")
    assert verify(sets=[["torch"]]).json["trials"][0]["works"] is None


@pytest.mark.parametrize(
    ("arguments", "sets", "said"),
    [
        (["--shard", "3/2"], [], "I/N"),
        (["--rule", "nothing"], [], "no rule 'nothing'"),
        (["--random", 1, "--torch", "new"], [], "no torch new"),
        ([], [["torch"], ["--index-url x"]], "sets.jsonl:2"),
        ([], ["torch"], "sets.jsonl:1"),
    ],
)
def test_bad_input_is_explained(verify, arguments, sets, said):
    outcome = verify(*arguments, sets=sets)
    assert outcome.status == 2
    assert said in outcome.stderr


def test_records_hold_no_host_or_local_path():
    text = "no 'x' (/home/a b/venv/lib/python3.11/site-packages/hub/__init__.py), /tmp/q/rows.json https://h.example/x"
    assert without_paths(text) == "no 'x' (hub/__init__.py), rows.json <url>"


@pytest.fixture
def old_index(monkeypatch):
    """Two series of torch, of which the first is below the matrix's floor and imports what only the stack brings."""
    table = {"days-after": 30, "alone": ["torch"], "stack": {"left": date(2020, 1, 1), "right": date(2021, 6, 1)}}
    monkeypatch.setattr(calendar, "read_compat", lambda _: {"calendar": table})
    monkeypatch.setattr("envforge.install.uv.installed_pythons", lambda: {THIS_PYTHON})
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    with LoopbackIndex() as index:
        for version, day in ("1.8.0", "03-04"), ("1.8.1", "05-01"), ("1.9.0", "05-20"), ("1.10.0", "06-10"):
            files = torch_files(version, on_import="import left" * (version == "1.8.0"))
            index.add("torch", version, files=files, uploaded=f"2021-{day}T00:00:00Z")
        index.add("left", "1.0", uploaded="2020-01-01T00:00:00Z")
        index.add("left", "2.0", uploaded="2021-05-01T00:00:00Z")
        index.add("right", "1.0", uploaded="2021-05-01T00:00:00Z")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


def test_a_date_trains_torch_alone_and_then_the_stack_of_its_day(verify, old_index):
    outcome = verify("--rule", "calendar-1.[89]", script=())
    assert [(line["as_of"], line["freeze"], line["works"]) for line in recorded()] == [
        ("2021-04-03", ["torch==1.8.0"], False),
        ("2021-04-03", ["left==1.0", "torch==1.8.0"], True),
        ("2021-06-09", ["torch==1.9.0"], True),  # the day before the next series
        ("2021-06-09", ["left==2.0", "right==1.0", "torch==1.9.0"], True),
    ]
    assert outcome.status == 1
    assert "No module named 'left'" in outcome.json["trials"][0]["errors"][0]
    assert {"train", "trainer"} & set(outcome.json["trials"][1]["skipped"]) == {"trainer"}


def test_a_date_imports_its_stack_by_the_modules_that_it_installs(verify, old_index):
    old_index.add("right", "1.1", files={"other/__init__.py": "import absent"}, uploaded="2021-05-02T00:00:00Z")
    alone, whole = verify("--rule", "calendar-1.9", script=()).json["trials"]
    assert (alone["works"], whole["works"]) == (True, False)
    assert "`import other` gives" in whole["errors"][0]


def test_shards_take_the_dates_by_turns_and_resume(verify, old_index):
    for _ in range(2):
        outcome = verify("--rule", "calendar-1.[89]", "--shard", "2/2")
        assert (outcome.status, {trial["as_of"] for trial in outcome.json["trials"]}) == (0, {"2021-06-09"})
    assert runs() == ["torch", "torch left right"]


def test_a_date_leaves_nothing_in_the_cache_of_uv(verify, old_index, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    assert verify("--rule", "calendar-1.9").status == 0
    assert not [*tmp_path.glob("uv/**/torch"), *cache_dir().glob("trials-*")]


def test_a_date_that_is_refused_fails_the_calendar_and_says_why(verify, old_index):
    old_index.add("right", "1.1", requires=["absent"], uploaded="2021-05-02T00:00:00Z")
    calendar.read_compat("verify.toml")["calendar"]["stack"]["right==1.1"] = date(2021, 6, 1)
    outcome = verify("--rule", "calendar-1.9")
    assert (outcome.status, outcome.json["worked"], outcome.json["not_run"]) == (1, 1, 1)
    assert "absent" in outcome.json["trials"][1]["errors"][0]


def test_the_calendar_needs_dates(verify):
    outcome = verify("--rule", "calendar-1.4")
    assert outcome.status == 1
    assert "no date for torch 1.4.0" in outcome.stderr
