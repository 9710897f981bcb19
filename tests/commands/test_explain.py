import dataclasses
import gzip
import json
import pickle
import tracemalloc

import pytest

from envforge.commands.explain import run_explain
from envforge.logs.reading import BLOCK

ERROR = "RuntimeError: Expected a \u2018cuda\u2019 device type for generator but found \u2018cpu\u2019\n"
PLAIN = "RuntimeError: Expected a 'cuda' device type for generator but found 'cpu'\n"
NOTEBOOK = {
    "cells": [
        {"source": ["# CUDA out of memory"], "outputs": [{"output_type": "error", "traceback": ["\x1b[0m" + ERROR]}]},
        {"source": [], "outputs": [{"data": {"image/png": "A" * BLOCK * 2}}, {"text": ["{'train_runtime': 1}\n"]}]},
    ]
}
SAVED = {
    **{encoding: ERROR.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "utf-16 without a mark": PLAIN.encode("utf-16-be"),
    "bad bytes": b"\x80\xff\xc3\n" + ERROR.encode(),
    "bad bytes that cp1252 lacks": b"\x81\x9d\n" + ERROR.encode(),
    "cp1252 after the first block": b"step\n" * (BLOCK // 4) + ERROR.encode("cp1252"),
    "utf-16 appended to utf-8": b"starting\n" + PLAIN.encode("utf-16"),
    "gzip": gzip.compress(ERROR.encode()),
    "unfinished gzip": gzip.compress(ERROR.encode())[:-8],
    "across two blocks": b"x " * (BLOCK // 2 - 15) + ERROR.encode(),
    "json record": json.dumps({"log": PLAIN}).encode(),
    "notebook": json.dumps(NOTEBOOK).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved(tmp_path, form):
    (tmp_path / "log").write_bytes(SAVED[form])
    assert [cause.id for cause in run_explain("log").causes] == ["default-device-generator"]


def test_text_that_is_no_path_is_the_log():
    assert run_explain(ERROR).ok


@pytest.mark.parametrize("end", ["\r", " "])
def test_memory_does_not_grow_with_the_log(tmp_path, end):
    run_explain(ERROR)
    (tmp_path / "log").write_text(("x" * 999 + end) * 12_000 + PLAIN)
    tracemalloc.start()
    result = run_explain("log")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.ok
    assert peak < 6_000_000


def test_the_result_is_immutable_and_survives_pickling():
    result = run_explain(ERROR)
    copy = pickle.loads(pickle.dumps(result))
    assert (copy, copy.to_json()) == (result, result.to_json())
    assert hash(copy) == hash(result)  # a list or a dict anywhere inside would not hash
    for holder, field in (result, "causes"), (result.causes[0], "fix"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(holder, field, None)


@pytest.mark.parametrize(("env", "quoted"), [("my env", '"my env"'), ("$env", "'$env'"), (".venv", ".venv")])
def test_a_command_has_the_quotes_that_every_shell_takes(env, quoted):
    result = dataclasses.replace(run_explain("RuntimeError: Numpy is not available"), env=env)
    assert result.command_for(result.causes[0]) == f'pip --python {quoted} install "numpy<2"'
