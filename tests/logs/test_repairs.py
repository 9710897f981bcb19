"""Causes carry repairs as data, and blame only what the log shows."""

import json

import pytest

from envforge.commands.explain import run_explain
from envforge.core.target import Target
from envforge.core.validation import AddPackage, UsePython, UseVersions
from envforge.logs.causes import explain_log
from envforge.logs.ending import Ending
from envforge.logs.reading import pieces
from envforge.logs.scanner import scan

CPU = Target("cpu", "cpu", "3.13")


def traceback(error, *packages):
    files = ["train.py", *(f"/venv/lib/site-packages/{package}/core.py" for package in packages)]
    frames = "".join(f'  File "{file}", line 3, in run\n    step()\n' for file in files)
    return f"Traceback (most recent call last):\n{frames}{error}\n"


@pytest.mark.parametrize(
    ("error", "package", "versions"),
    [
        ("MMCV==2.2.0 is used but incompatible. Please install mmcv>=2.0.0rc4, <2.2.0.", "mmcv", ">=2.0.0rc4,<2.2.0"),
        ("Please install `mmengine >= 0.7 and < 1.0`", "mmengine", ">=0.7,<1.0"),
        ("Please install some_tool==1.4.2 to go on", "some-tool", "==1.4.2"),
        ("Requires Flash-Attention version >=2.7.1,<=2.8.2 but got 2.8.3.", "flash-attn", ">=2.7.1,<=2.8.2"),
        ("This tool needs SciPy 1.9 or less", "scipy", "<1.10"),
        ("This feature requires timm 0.9 or later", "timm", ">=0.9"),
    ],
)
def test_a_stated_range_is_a_bound_and_no_missing_package(error, package, versions):
    [cause] = explain_log(traceback(f"ImportError: {error}", "caller"))
    assert (cause.id, cause.repairs[0]) == ("required-version", UseVersions(package, versions))
    assert package + versions in cause.fix


@pytest.mark.parametrize("words", ["the backwards-compatible tf-keras package", "it first", "a newer build"])
def test_a_word_of_prose_is_no_package(words):
    causes = explain_log(traceback(f"ValueError: Please install {words}.", "caller"))
    assert words.split()[0] not in [name for cause in causes for name in cause.packages]


@pytest.mark.parametrize("packages", [("vllm",), ("sageattention",), ()])
def test_a_rule_is_not_quoted_for_a_package_that_the_log_does_not_show(packages):
    [cause] = explain_log(traceback("ImportError: libcudart.so.13: cannot open shared object file", *packages))
    assert set(cause.packages) == {*packages, "torch"}
    assert "xformers" not in cause.message + cause.fix


@pytest.mark.parametrize(
    ("error", "versions", "repairs"),
    [
        ("ModuleNotFoundError: No module named 'yaml'", {}, [AddPackage("pyyaml")]),
        ("ModuleNotFoundError: No module named 'my_helpers'", {}, []),
        ("ModuleNotFoundError: No module named 'cgi'", {}, [AddPackage("legacy-cgi"), UsePython("<3.13")]),
        ("RuntimeError: Dataset scripts are no longer supported", {"datasets": "4.0"}, [UseVersions("datasets", "<4")]),
        ("RuntimeError: Dataset scripts are no longer supported", {"datasets": "3.6"}, []),
        (
            "ValueError: Transformers does not recognize this architecture",
            {"transformers": "4.40.0"},
            [UseVersions("transformers", ">4.40.0")],
        ),
        (
            "VersionError: Detected incompatible Protobuf Gencode/Runtime versions: gencode 5.28.3 runtime 4.25.8.",
            {"protobuf": "4.25.8", "caller": "1.0"},
            [UseVersions("protobuf", ">=5.28.3"), UseVersions("caller", ">1.0")],
        ),
        ("IndexError: Target 3 is out of bounds.", {"torch": "2.9.0"}, []),
    ],
)
def test_repairs_change_this_environment_and_guess_no_name(error, versions, repairs):
    cause = explain_log(traceback(error, "caller"), versions=versions, target=CPU)[0]
    assert list(cause.repairs) == repairs


def test_the_traceback_is_known_even_where_the_cause_is_not():
    log = traceback("KeyError: 'x'", "sentence_transformers", "sklearn")
    assert (explain_log(log), Ending.of(scan(pieces(log))).packages) == (
        (),
        ("scikit-learn", "sentence-transformers"),
    )
    assert explain_log(traceback("ImportError: No module named 'cv2'", "a", "b"))[0].traceback == ("b", "a")


def test_a_common_error_is_known_by_the_source_above_it():
    error = "TypeError: argument of type 'NoneType' is not iterable"
    log = traceback(error, "transformers")
    assert explain_log(log) == ()
    assert (
        explain_log(log.replace("step()", "if v not in ALL_PARALLEL_STYLES:"))[0].id == "transformers-parallel-styles"
    )


def test_wide_reports_get_their_cause_and_a_repair(shared):
    wrong_cause, no_repair = set(), {}
    for report in map(json.loads, (shared / "cases" / "reports-wide.jsonl").read_text().splitlines()):
        cause = next(iter(explain_log(report["error"])), None)
        if cause is None or cause.kind != report["cause_class"] or not set(cause.packages) & set(report["culprit"]):
            wrong_cause.add(report["id"])
        elif not cause.repairs:
            no_repair[report["id"]] = cause.id
    # The report blames the script, and envforge the release of trl that removed its keyword.
    assert wrong_cause == {"trl-max-seq-length"}
    # A log alone does not say which GPU failed, so these get advice in words.
    assert no_repair == {"kaggle-p100": "no-kernel-image", "flash-attn-pre-ampere": "gpu-too-old-for-feature"}


@pytest.mark.parametrize(
    ("module", "kind"), [("transformers", "user-code"), ("transformers.models.llama", "environment")]
)
def test_a_name_is_a_typo_only_where_its_modules_history_is_known(module, kind):
    error = f"ImportError: cannot import name 'LlamaFlashAttention9' from '{module}'. Did you mean: 'LlamaAttention'?"
    assert explain_log(traceback(error))[0].kind == kind


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("AttributeError: module 'numpy' has no attribute 'float'", ["--forward", "write float"]),
        ("AttributeError: '_SingleProcessDataLoaderIter' object has no attribute 'next'", ["next(iterator)"]),
        ("ValueError: None is not supported, only mlflow, wandb are supported.", ['report_to="none"']),
    ],
)
def test_explain_names_the_edit(error, words):
    fix = run_explain(traceback(error), offline=True).causes[0].fix
    assert [word for word in words if word not in fix] == []


@pytest.mark.parametrize(
    ("error", "repairs"),
    [
        ("AttributeError: 'DataFrame' object has no attribute 'iteritems'", [UseVersions("pandas", "<2")]),
        ("AttributeError: module 'time' has no attribute 'clock'", [UsePython("<3.8")]),
        ("ValueError: too many values to unpack (expected 4)", [UseVersions("gym", "<0.26")]),
        ('Assertion `false && "computeCapability not supported"\' failed.', [UseVersions("torch", ">=2.7.1")]),
    ],
)
def test_a_log_alone_gives_the_release(error, repairs):
    log = traceback(error).replace("step()", "a, b, c, d = env.step(0)")
    assert list(run_explain(log, offline=True).causes[0].repairs) == repairs


def test_numpy_that_does_not_fit_itself_needs_a_restart_and_no_install():
    error = "ValueError: numpy.dtype size changed. Expected 96 from C header, got 88 from PyObject"
    assert explain_log(traceback(error, "numpy/random"))[0].repairs == ()
    assert explain_log(traceback(error, "pandas"))[0].repairs == (UseVersions("numpy", "<2"),)
