from envforge.core.target import Target
from envforge.core.validation import Stage
from envforge.logs.causes import find_causes

GPU = Target("gcp-vm", "gpu", "3.11")
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def causes(*details, measured=(), versions=None):
    stages = [Stage("train", "failed", 0.0, detail) for detail in details]
    return find_causes(stages, {"causes": measured}, versions or {"torch": "2.9.0"}, GPU)


def test_a_failed_stage_is_explained_once():
    assert [cause.kind for cause in causes(ECC, ECC)] == ["hardware"]


def test_a_measured_card_replaces_the_logs_guess():
    card = {"id": "gpu-faulty", "kind": "hardware", "packages": [], "message": "GPU 1", "fix": ""}
    assert [cause.message for cause in causes(ECC, measured=[card])] == ["GPU 1"]


def test_the_log_outranks_a_rule_on_packages_that_did_not_fail():
    found = causes(ECC, versions={"torch": "2.9.0", "torch-xla": "2.9.0"})
    assert [found[0].kind, found[-1].id] == ["hardware", "torch-xla-on-gpu"]


def test_the_users_code_is_never_blamed():
    assert "user-code" not in [cause.kind for cause in causes("IndexError: index out of range in self")]
