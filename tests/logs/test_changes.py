import pytest

from envforge.core.validation import UseVersions
from envforge.logs.causes import explain_log
from support.logs import traceback

KEYWORD = "TypeError: {}() got an unexpected keyword argument '{}'"


def explained(error):
    causes = explain_log(f'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n{error}\n')
    return " ".join(f"{cause.message}. {cause.fix} {cause.packages}" for cause in causes[:1])


@pytest.mark.parametrize(
    ("error", "change", "way_out"),
    [
        (
            KEYWORD.format("TrainingArguments.__init__", "evaluation_strategy"),
            "removed in 4.51.0",
            "write eval_strategy=, or install transformers<4.51",
        ),
        (KEYWORD.format("SFTConfig.__init__", "evaluation_strategy"), "removed in 4.51.0", "'transformers'"),
        (KEYWORD.format("TrainingArguments.__init__", "eval_strategy"), "added in 4.41.0", "transformers>=4.41"),
        (KEYWORD.format("SFTTrainer.__init__", "packing"), "removed in 0.13.0", "write trl.SFTConfig(packing=)"),
        (KEYWORD.format("ReduceLROnPlateau.__init__", "verbose"), "removed in 2.7.0", "install torch<2.7"),
        ("ImportError: cannot import name 'load_metric' from 'datasets'", "removed in 3.0.0", "write evaluate.load"),
        ("ModuleNotFoundError: No module named 'torch._six'", "removed in 2.0.0", "install torch<2.0"),
        ("AttributeError: module 'torch.amp' has no attribute 'GradScaler'", "added in 2.3.0", "install torch>=2.3"),
        ("AttributeError: 'HfApi' object has no attribute 'list_files_info'", "removed in 0.23.0", "<0.23"),
    ],
)
def test_explain_names_the_release_and_the_way_out(error, change, way_out):
    said = explained(error)
    assert change in said
    assert way_out in said


@pytest.mark.parametrize(
    "error",
    [
        KEYWORD.format("TrainingArguments.__init__", "evaluation_stratgy"),
        KEYWORD.format("export", "fallback"),
        "ImportError: cannot import name 'load_metrik' from 'datasets'",
    ],
)
def test_a_misspelling_or_the_users_own_function_blames_no_release(error):
    assert "removed in" not in explained(error)


@pytest.mark.parametrize("method", ["Mine.training_step", "training_step"])
def test_an_override_that_lacks_a_new_keyword_needs_the_release_before_it(method):
    [cause] = explain_log(traceback(KEYWORD.format(method, "num_items_in_batch"), "transformers"))
    assert cause.repairs == (UseVersions("transformers", "<4.46"),)
    assert "override" in cause.fix


def test_the_librarys_own_method_is_no_override():
    [cause] = explain_log(traceback(KEYWORD.format("Trainer.log", "start_time"), "trl", "transformers"))
    assert cause.repairs == (UseVersions("transformers", ">=4.47"),)
