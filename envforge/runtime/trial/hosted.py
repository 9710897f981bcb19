"""Stand in for what a notebook's host offers: `google.colab`, Kaggle's secrets, logins and the person at the keyboard.

Nothing here makes up data. In place of a secret or an answer goes a word that names it, so an error that it causes
says what is missing.
"""

import functools
import importlib.machinery
import os
import shutil
import sys
import types
from typing import Any

from .patching import AfterImport, Function, replace
from .process import Process
from .wrappers import returning

PLACEHOLDER = "envforge-lacks-"
UPLOADS = "uploads"  # a folder beside the notebook
# What a notebook may ask of its user.
SECRET, ANSWER, UPLOAD, DRIVE, LOGIN, TRACKER = "secret", "answer", "upload", "drive", "login", "tracker"
_MAX_ANSWERS = 100  # a chat loop would ask for ever


class ColabError(Exception):
    pass


class SecretNotFoundError(ColabError):
    pass


class _Uploaded(dict):  # type: ignore[type-arg]
    def __missing__(self, name: str) -> bytes:
        with open(name, "rb") as file:
            return file.read()


class Host:
    """It is also the finder and the loader of the host's modules."""

    def __init__(self, process: Process, settings: "dict[str, Any]") -> None:
        self._process, self._settings, self._answers = process, settings, 0
        display = ["clear", "eval_js", "enable_custom_widget_manager", "disable_custom_widget_manager"]
        display += ["no_vertical_scroll", "register_callback", "serve_kernel_port_as_window"]
        errors = dict.fromkeys(["SecretNotFoundError", "NotebookAccessError", "TimeoutException"], SecretNotFoundError)
        colab: dict[str, dict[str, Any]] = {
            "auth": _idle("authenticate_user", "authenticate_service_account"),
            "data_table": _idle("enable_dataframe_formatter", "disable_dataframe_formatter", "DataTable"),
            "drive": {"mount": self.mount, **_idle("flush_and_unmount")},
            "errors": {"Error": ColabError},
            "files": {"upload": self.upload, **_idle("download", "view")},
            "output": _idle(*display, "serve_kernel_port_as_iframe"),
            "patches": _idle("cv2_imshow", "cv_imshow"),
            "runtime": _idle("unassign"),
            "userdata": {"get": self.secret, **errors},
        }
        client = type("UserSecretsClient", (), {"get_secret": staticmethod(self.secret)})
        self._modules: dict[str, dict[str, Any]] = {"kaggle_secrets": {"UserSecretsClient": client}}
        if settings["is_colab"]:
            self._modules = {"google": {}, "google.colab": {}}
            self._modules.update(("google.colab." + name, members) for name, members in colab.items())

    def install(self, imports: AfterImport) -> None:
        sys.meta_path.append(self)  # last, since protobuf has a part of `google`
        for table, skip in (("logins", lambda _: self._log_in), ("skipped", functools.partial(returning, None))):
            for module, names in self._settings[table].items():
                for name in names:
                    imports.add(module, functools.partial(replace, name, skip))
        for module, functions in self._settings["results"].items():
            for name, result in functions.items():
                imports.add(module, functools.partial(replace, name, functools.partial(returning, result)))
        imports.add("huggingface_hub.utils._headers", functools.partial(replace, "get_token_to_send", _if_real))
        imports.add("wandb", functools.partial(replace, "init", self._noting_the_tracker))
        imports.add("builtins", functools.partial(replace, "input", lambda _: self.answer))
        imports.add("getpass", functools.partial(replace, "getpass", lambda _: self.answer))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True) if name in self._modules else None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(self._modules[module.__name__])
        for name in self._modules if module.__name__ == "google.colab" else ():
            if name.startswith("google.colab."):
                importlib.import_module(name)

    def secret(self, name: str) -> str:
        """The variable of that name, if the user has set it."""
        if name in os.environ:
            return os.environ[name]
        if "site-packages" in sys._getframe(1).f_code.co_filename:  # a library only looks whether there is one
            raise SecretNotFoundError(name)
        self._process.report(event=(SECRET, name))
        return PLACEHOLDER + name

    def answer(self, prompt: Any = "", stream: Any = None) -> str:
        self._answers += 1
        if self._answers > _MAX_ANSWERS:
            raise EOFError(PLACEHOLDER + ANSWER)
        self._process.report(event=(ANSWER, str(prompt).strip(" :\n")))
        return PLACEHOLDER + ANSWER

    def mount(self, mountpoint: str, *arguments: Any, **keywords: Any) -> None:
        """The Drive is `drive/MyDrive` beside the notebook, or else empty."""
        self._process.report(event=(DRIVE, mountpoint))
        usual, mountpoint = self._settings["folder"] + "/drive", os.path.abspath(mountpoint)
        os.makedirs(usual + "/MyDrive", exist_ok=True)
        os.makedirs(mountpoint, exist_ok=True)
        for name in ("MyDrive", "My Drive"):
            if not os.path.lexists(os.path.join(mountpoint, name)):
                os.symlink(usual + "/MyDrive", os.path.join(mountpoint, name))

    def upload(self, target_dir: str = "") -> "dict[str, bytes]":
        """The files in `uploads/`. One that the notebook asks for by name may also lie beside it."""
        folder, uploaded = os.path.join(self._settings["folder"], UPLOADS), _Uploaded()
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if os.path.isfile(os.path.join(folder, name)):
                os.makedirs(target_dir or ".", exist_ok=True)
                copy = shutil.copyfile(os.path.join(folder, name), os.path.join(target_dir, name))
                uploaded[copy] = uploaded[copy]
        self._process.report(event=(UPLOAD, ", ".join(uploaded)))
        return uploaded

    def _log_in(self, *arguments: Any, **keywords: Any) -> bool:
        self._process.report(event=(LOGIN, ""))
        return True

    def _noting_the_tracker(self, initialise: Function) -> Function:
        @functools.wraps(initialise)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if keywords.get("mode") in (None, "online"):
                self._process.report(event=(TRACKER, "wandb"))
            return initialise(*arguments, **keywords)

        return call


def _idle(*names: str) -> "dict[str, Function]":
    return dict.fromkeys(names, lambda *arguments, **keywords: None)


def _if_real(token_to_send: Function) -> Function:
    """The Hub refuses even a public file to a token that is none, and `token=True` fails after a skipped login."""

    def call(token: Any) -> Any:
        found = token_to_send(None if token is True or str(token).startswith(PLACEHOLDER) else token)
        return None if str(found).startswith(PLACEHOLDER) else found

    return call
