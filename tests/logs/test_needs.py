import pytest

from envforge.core.attempts import Attempt
from envforge.core.validation import Need
from envforge.logs.causes import explain_log
from support.logs import DIRECT, HANDLING, traceback

NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory: "
NO_NETWORK = "socket.gaierror: [Errno -3] Temporary failure in name resolution"
NO_ADDRESS = "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>"


def needs(log):
    return Attempt(1, causes=explain_log(log)).needs


@pytest.mark.parametrize(
    ("log", "what"),
    [
        (traceback(NO_FILE + "'data/train.npy'", "numpy"), "data/train.npy"),
        (traceback(NO_FILE + "'my data/it is.csv'", "pandas"), "my data/it is.csv"),
        (traceback(NO_FILE + "'images'", "PIL"), "images"),
        (traceback("[rank0]: " + NO_FILE + "'/data/a.pt'", "torch"), "/data/a.pt"),
        (traceback("FileNotFoundError: [Errno 2] File b'a.csv' does not exist: b'a.csv'", "pandas"), "a.csv"),
        (traceback("OSError: data/points.txt not found.", "numpy"), "data/points.txt"),
        (traceback("FileNotFoundError: points.txt not found.", "numpy"), "points.txt"),
        (
            traceback(
                "OSError: Unable to open file (unable to open file: name = 'sets/a.h5', errno = 2, "
                "error message = 'No such file or directory', flags = 0, o_flags = 0)",
                "h5py",
            ),
            "sets/a.h5",
        ),
        (
            traceback("FileNotFoundError: Couldn't find any class folder in ./data/train.", "torchvision"),
            "./data/train",
        ),
        (
            traceback(
                "RuntimeError: Dataset not found or corrupted. You can use download=True to download it",
                "torchvision",
                call='CIFAR10("./cifar", train=True)',
            ),
            "./cifar",
        ),
        (traceback("AssertionError", call="assert os.path.exists('weights/vgg.pth')"), "weights/vgg.pth"),
        (traceback("AssertionError", call="assert os.path.isdir(args.data)"), "os.path.isdir(args.data)"),
        (traceback("AssertionError: no ./sets/a here", call="assert root.is_dir(), f'no {root} here'"), "./sets/a"),
        (traceback("AssertionError: ./sets/a is not a valid directory"), "./sets/a"),
        (traceback("ValueError: Config file configs/a.yaml does not exist"), "configs/a.yaml"),
        (
            traceback(
                "OSError: We couldn't connect to 'https://huggingface.co' to load this file, couldn't find it in the "
                "cached files and it looks like org/tiny is not the path to a directory containing a file named a.",
                "transformers",
            ),
            "org/tiny",
        ),
        (
            traceback(
                "OSError: We couldn't connect to 'https://huggingface.co' to load the files, and couldn't find them.",
                "transformers",
                call="AutoModel.from_pretrained('org/tiny')",
            ),
            "org/tiny",
        ),
        (
            traceback("ConnectionError: Couldn't reach 'org/rows' on the Hub (OfflineModeIsEnabled)", "datasets"),
            "org/rows",
        ),
        (
            'Downloading: "https://example.org/resnet.pth" to /cache/resnet.pth\n'
            + traceback(NO_NETWORK)
            + HANDLING
            + traceback(NO_ADDRESS, "torch", source="raise URLError(err)"),
            "https://example.org/resnet.pth",
        ),
        (
            traceback("RuntimeError: Error downloading train-images-idx3-ubyte.gz", "torchvision"),
            "train-images-idx3-ubyte.gz",
        ),
    ],
)
def test_missing_data_is_named_as_the_error_gives_it(log, what):
    assert needs(log) == (Need("data", what),)


@pytest.mark.parametrize(
    ("log", "what"),
    [
        (
            traceback(
                "requests.exceptions.HTTPError: 401 Client Error: Unauthorized for url: "
                "https://huggingface.co/org/gated-7b/resolve/main/config.json",
                "requests",
            )
            + DIRECT
            + traceback("OSError: You are trying to access a gated repo.", "transformers"),
            "org/gated-7b",
        ),
        (
            traceback("wandb.errors.UsageError: api_key not configured (no-tty). call wandb.login(key=[k])", "wandb"),
            "wandb",
        ),
        (
            traceback("OSError: Could not find kaggle.json. Make sure it's located in /home/a/.kaggle.", "kaggle"),
            "Kaggle",
        ),
    ],
)
def test_a_login_is_named(log, what):
    assert needs(log) == (Need("login", what),)


@pytest.mark.parametrize(
    ("log", "what", "package"),
    [
        (traceback("OSError: sndfile library not found", "soundfile"), "libsndfile", "libsndfile1"),
        (traceback("RuntimeError: cannot load MPI library", "mpi4py"), "MPI", "libopenmpi-dev"),
        (
            traceback("ImportError: libGL.so.1: cannot open shared object file: No such file or directory", "cv2"),
            "libGL",
            "libgl1",
        ),
        (
            traceback("ImportError: libSM.so.6: cannot open shared object file: No such file or directory", "cv2"),
            "libSM",
            "libsm6",
        ),
        (
            traceback(
                f"  File \"/usr/lib/python3.9/subprocess.py\", line 9, in _execute_child\n{NO_FILE}'ffprobe'", "pydub"
            ),
            "FFmpeg",
            "ffmpeg",
        ),
    ],
)
def test_a_system_library_comes_with_both_commands(log, what, package):
    assert needs(log) == (Need("system", what),)
    assert f"apt-get install {package}` or `conda install" in explain_log(log)[0].fix


@pytest.mark.parametrize(
    "log",
    [
        traceback("AssertionError", call="assert not os.path.exists(output)"),
        traceback("AssertionError", call="assert size > 0"),
        traceback(NO_FILE + "'/venv/lib/python3.11/site-packages/tool/table.json'", "tool"),
        traceback("ModuleNotFoundError: No module named 'timm'"),
    ],
)
def test_other_errors_need_nothing(log):
    assert needs(log) == ()


def test_the_projects_own_package_is_never_advised_from_the_index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src/timm").mkdir(parents=True)
    (tmp_path / "src/timm/__init__.py").touch()
    (cause,) = explain_log(traceback("ModuleNotFoundError: No module named 'timm'"))
    assert (cause.id, cause.repairs, "-e ." in cause.fix) == ("own-package-missing", (), True)


@pytest.mark.parametrize(
    ("module", "importers", "may_clash"),
    [("datasets.voc", (), True), ("datasets.voc", ("timm",), False), ("transformers.modeling_bert", (), False)],
)
def test_a_library_may_hide_the_projects_folder(module, importers, may_clash):
    (cause,) = explain_log(traceback(f"ModuleNotFoundError: No module named '{module}'", *importers))
    assert ("/ folder" in cause.message, "__init__.py" in cause.fix) == (may_clash, may_clash)
