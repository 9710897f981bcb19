"""pip's and uv's own failures, in their words, about packages of ours."""

import pytest

from envforge.core.validation import AddPackage, UsePython, UseVersions
from envforge.logs.causes import explain_log
from support.logs import traceback


def pip(wanted, listed):
    return (
        f"ERROR: Could not find a version that satisfies the requirement {wanted} (from versions: {listed})\n"
        f"ERROR: No matching distribution found for {wanted}\n"
    )


def uv(reason, hint=""):
    return (
        "error: No solution found when resolving dependencies\n"
        f"  cause: Because {reason}, we can conclude that your requirements are unsatisfiable.\n\n{hint}"
    )


def conflict(requested, declared):
    return (
        f"ERROR: Cannot install {requested} and app because these package versions have conflicting dependencies.\n"
        f"\nThe conflict is caused by:\n    The user requested {requested}\n    app 1.0 depends on {declared}\n\n"
        "ERROR: ResolutionImpossible: for help visit the docs\n"
    )


def lib(versions):
    return UseVersions("lib", versions)


@pytest.mark.parametrize(
    ("log", "id", "repair"),
    [
        (pip("lib==3.1", "1.0, 2.2, 2.10, 4.0rc1"), "no-such-release", lib("==2.10")),
        (pip("lib==1.5", "0.1, 2.0, 2.1"), "no-such-release", lib("==2.0")),
        (pip("lib<1.6,>=1.5 (from app)", "junk, 2.0"), "no-such-release", lib("==2.0")),
        (pip("lib==2.0", "1.0, 2.0"), "no-such-release", None),
        (pip("lib", "junk"), "no-such-release", None),
        (pip("lib==1.5", "none"), "not-on-the-index", None),
        (pip("lib==1.5+cu118", "1.5, 2.0"), "build-on-another-index", None),
        (
            "Please use pip<24.1 if you need to use this version.\n" + pip("lib==1.5", "2.0"),
            "metadata-refused-by-pip",
            UseVersions("pip", "<24.1"),
        ),
        (
            "Could not fetch URL: There was a problem confirming the ssl certificate\n" + pip("lib", "none"),
            "index-certificate-refused",
            None,
        ),
        ("ERROR: No matching distribution found for lib", "no-matching-distribution", None),
        (conflict("lib==1.0", "lib<3 and >=2"), "request-outside-a-dependency", lib("<3,>=2")),
        (conflict("lib>=3", "lib==2.1"), "request-outside-a-dependency", lib("==2.1")),
        (conflict("other==1.0", "lib>=2"), "requirements-conflict", None),
        (
            "'lib' requires a different Python: 3.8.1 not in '>=3.10'",
            "python-too-old",
            UsePython(">=3.10"),
        ),
        ("error: externally-managed-environment", "system-python-protected", None),
        ("ERROR: THESE PACKAGES DO NOT MATCH THE HASHES FROM THE REQUIREMENTS FILE.", "hash-refused", None),
        ("ERROR: Invalid requirement: 'lib=1.2': Expected end", "requirement-unreadable", None),
        (uv("lib was not found in the package registry and you require lib"), "not-on-the-index", None),
        (uv("only lib<=2.6 is available and you require lib>9"), "no-such-release", lib("<=2.6")),
        (uv("there is no version of lib==9 and you require lib==9"), "no-such-release", None),
        (uv("there is no version of lib==2.1+cpu and you require it"), "build-on-another-index", None),
        (uv("lib==2.1 has no wheels with a matching Python ABI tag (e.g., `cp313`)"), "no-wheel-for-this-python", None),
        (uv("lib==2.1 has no wheels with a matching platform tag"), "no-wheel-for-this-platform", None),
        (uv("app==1.0 depends on lib>=2,<3 and you require lib==1.0"), "pin-outside-a-dependency", lib(">=2,<3")),
        (uv("you require lib==2 and lib<2"), "requirements-conflict", None),
        (
            uv("the current Python version (3.9.18) does not satisfy Python>=3.10 and lib==2 depends on Python>=3.10"),
            "python-too-old",
            UsePython(">=3.10"),
        ),
        (
            uv("there is no version of lib==9", "hint: `lib` was found on a/simple, but not at the requested version"),
            "only-the-first-index",
            None,
        ),
    ],
)
def test_the_cause_and_its_repair(log, id, repair):
    first, *others = explain_log(log)
    assert (first.id, next(iter(first.repairs), None)) == (id, repair)
    assert "requirements-conflict" not in [cause.id for cause in others]


def test_a_failed_install_does_not_outrank_the_error_that_ended_the_job():
    log = pip("lib==9", "1.0") + traceback("torch.OutOfMemoryError: CUDA out of memory.", "torch")
    assert explain_log(log)[0].id == "gpu-out-of-memory"


BUILD_FAILED = "error: subprocess-exited-with-error\n"
RETRY = (
    "WARNING: Retrying (Retry(total=0)) after connection broken by '[SSL: CERTIFICATE_VERIFY_FAILED]': /simple/lib/\n"
)


@pytest.mark.parametrize(
    ("log", "meant"),
    [
        ("Collecting sklearn\n" + BUILD_FAILED, "scikit-learn"),
        ("Failed to build `sklearn==0.0.post9`\nThe build backend returned an error", "scikit-learn"),
        (pip("PIL", "none"), "pillow"),
        (pip("pytorch==2.1", "0.1.2, 1.0.2"), "torch"),
        (uv("skimage was not found in the package registry"), "scikit-image"),
    ],
)
def test_a_wrong_name_gets_the_right_one(log, meant):
    [cause] = explain_log(log)
    assert (cause.id, cause.repairs) == ("wrong-package-name", (AddPackage(meant),))


@pytest.mark.parametrize(
    ("log", "package"),
    [
        (pip("my.lib", "none"), "my-lib"),
        (pip("tensorflow-gpu==1.15", "2.8.0"), "tensorflow-gpu"),
        (BUILD_FAILED + "ERROR: Failed building wheel for lib", "lib"),
    ],
)
def test_the_package_is_the_one_that_was_asked_for(log, package):
    assert explain_log(log)[0].packages == (package,)


@pytest.mark.parametrize(
    ("log", "id"),
    [
        (pip("dev.txt", "none"), "requirements-file-as-name"),
        (uv("dev-txt was not found in the package registry"), "requirements-file-as-name"),
        (pip("lib (from -r dev.txt (line 1))", "none"), "not-on-the-index"),
        (RETRY + pip("lib", "none"), "index-certificate-refused"),
        (RETRY + pip("lib==9", "1.0"), "no-such-release"),
        ("error: Failed to fetch\n  cause: invalid peer certificate: UnknownIssuer", "index-certificate-refused"),
        ("ERROR: Could not install requirement lib because of HTTP error 401 Client Error: No", "index-login-refused"),
        ("WARNING: 401 Error, Credentials not correct for a/simple\n" + pip("lib", "none"), "index-login-refused"),
        (traceback("HTTPError: 401 Client Error: Unauthorized for url: https://a.invalid/x"), "login-refused"),
        (
            "ERROR: Could not install packages due to an OSError: [Errno 2] No such file or directory: 'D:\\a.h'\n"
            "HINT: This error might have occurred since this system does not have Windows Long Path support enabled.",
            "windows-path-too-long",
        ),
        ("error: can't find Rust compiler", "rust-missing"),
        ("error: Microsoft Visual C++ 14.0 is required.", "visual-cpp-missing"),
    ],
)
def test_the_only_cause(log, id):
    assert [cause.id for cause in explain_log(log)] == [id]
