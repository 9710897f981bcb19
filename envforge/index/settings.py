"""pip's and uv's settings: which index the user's installer would use, and how to hand that on to uv."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from envforge.core import host
from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError, Origin
from envforge.core.mirrors import mirror
from envforge.core.text import parse_toml, read_text, without_credentials
from envforge.core.url_variables import expand_variables, hide_tokens, secrets_in, split_tokens
from envforge.index.cache import Cache
from envforge.index.credentials import Credentials, with_login_from_environment

TORCH_INDEX = "https://download.pytorch.org/whl"

# These say where uv keeps things and how it connects. Any other UV_* could change what is installed, or where.
_HARMLESS_UV = re.compile(
    r"UV_(CACHE_DIR|NO_CACHE|LINK_MODE|COMPILE_BYTECODE|CONCURRENT_\w+|HTTP_\w+|LOCK_TIMEOUT|NATIVE_TLS|SYSTEM_CERTS"
    r"|INSECURE_HOST|KEYRING_PROVIDER|CREDENTIALS_DIR|OFFLINE|PYTHON_(INSTALL_DIR|INSTALL_MIRROR|DOWNLOADS\w*))"
)
_LINUX_CERTIFICATES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch, Alpine
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat, Amazon Linux
    "/etc/ssl/ca-bundle.pem",  # SUSE
)
_UV_SECONDS = 120
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


class MachineIndexes(NamedTuple):
    """The extra indexes that this machine's variables and installer settings name. No lock records them."""

    preferred: tuple[str, ...] = ()  # uv's: the first that has a package supplies it
    merged: tuple[str, ...] = ()  # pip's, and uv's under `unsafe-best-match`
    find_links: tuple[str, ...] = ()


def machine_indexes() -> MachineIndexes:
    """Read them. A folder in pip's settings is left out: it is a cache of this machine's, which the target lacks."""
    variables, pip = os.environ, pip_settings()
    extras = [url for _, url in uv_variable_indexes()] + variables.get("UV_EXTRA_INDEX_URL", "").split()
    links = [link.strip() for link in variables.get("UV_FIND_LINKS", "").split(",") if link.strip()]
    strategy = variables.get("UV_INDEX_STRATEGY")
    for path in _readable(_uv_machine_files()):
        document = parse_toml(read_text(path), str(path))
        try:
            for table in (document.get("pip", {}), document):
                more, flat = _uv_extra_indexes(table, path.parent)
                extras, links, strategy = extras + more, links + flat, strategy or table.get("index-strategy")
        except (AttributeError, KeyError, TypeError):
            hint = 'give each [[index]] a url = "https://...", and write the other locations as lists of strings'
            raise InputError(
                "invalid-uv-config", "uv's indexes cannot be read", hint=hint, origin=Origin(str(path))
            ) from None

    def remote(option: str) -> list[str]:
        return [url for url in pip.get(option, "").split() if url.lower().startswith(("http://", "https://"))]

    preferred = [] if strategy == "unsafe-best-match" else extras
    merged = [url for url in (*extras, *remote("extra-index-url")) if url not in preferred]
    return MachineIndexes(_general(preferred), _general(merged), _general([*links, *remote("find-links")]))


def _uv_extra_indexes(table: dict[str, Any], folder: Path) -> tuple[list[str], list[str]]:
    """The extra indexes and the find-links locations in one table of a uv.toml."""

    def located(url: str) -> str:
        return url if "://" in url else str(folder / url)

    extras, links = [], []
    for entry in table.get("index", ()):
        url = with_login_from_environment(located(entry["url"]), f"UV_INDEX_{entry.get('name', '')}")
        if entry.get("format") == "flat" and not entry.get("explicit"):
            links.append(url)
        elif not (entry.get("explicit") or entry.get("default")):
            extras.append(url)
    for urls, key in ((extras, "extra-index-url"), (links, "find-links")):
        if not isinstance(listed := table.get(key, []), list):
            raise TypeError(key)
        urls += map(located, listed)
    return extras, links


def _general(locations: Iterable[str]) -> tuple[str, ...]:
    """As URLs, less PyTorch's index: the target decides the build of torch, and not this machine."""
    urls = (url if "://" in url else Path(url).expanduser().absolute().as_uri() for url in locations)
    return tuple(dict.fromkeys(hide_tokens(url) for url in urls if folder_on_torch_index(url) is None))


def uv_variable_indexes(variable: str = "UV_INDEX") -> list[tuple[str, str]]:
    """The name, which may be empty, and the URL of each `URL` or `NAME=URL` in the variable."""
    found = []
    for word in os.environ.get(variable, "").split():
        named = re.fullmatch(r"([\w.-]+)=(.+)", word)
        found.append((named[1], with_login_from_environment(named[2], f"UV_INDEX_{named[1]}")) if named else ("", word))
    return found


def ignores_uv_config() -> bool:
    """Whether UV_NO_CONFIG switches off the search for uv's settings."""
    return os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on")


def default_index_url() -> str:
    """pip's index, else uv's, else PyPI. It may hold credentials."""
    url = pip_settings().get("index-url") or _uv_variable_index() or _uv_configured_index() or pypi_url()
    return hide_tokens(url.rstrip("/"))


@functools.cache
def pypi_url() -> str:
    """The index that uv uses when nothing is configured."""
    cache = Cache()
    url: str | None = cache.read_json("uv-index", "built in")
    if url is None:
        url = _ask_uv("--no-config")
        cache.write_json("uv-index", "built in", url)
    return url


def torch_index_url() -> str | None:
    """The `/whl` root of PyTorch's index or of its mirror; None when it is switched off."""
    return mirror("ENVFORGE_TORCH_INDEX", TORCH_INDEX)


def folder_on_torch_index(url: str) -> str | None:
    """The rest of `url` below the root of PyTorch's index or its mirror, such as "cu126/"; None for any other URL."""
    for root in filter(None, (TORCH_INDEX, torch_index_url())):
        tokens = split_tokens(root)[1]
        address, prefix = (
            without_credentials(expand_variables(split_tokens(location)[0], tokens)).partition("://")[2].rstrip("/")
            + "/"
            for location in (url, root)
        )
        if address.startswith(prefix):
            return address.removeprefix(prefix)
    return None


def index_urls(settings: IndexSettings, machine: MachineIndexes) -> list[str]:
    """Every index, in uv's order of priority: the extra ones, the default one, and the supplemental ones."""
    if settings.no_index:
        return []
    last = [url for url in settings.extra_index_urls if without_credentials(url) in settings.order.supplemental]
    named = [url for url in settings.extra_index_urls if url not in last]
    default = settings.index_url or default_index_url()
    return [*machine.preferred, *named, *machine.merged, default, *last]


def certificate_bundle(pip: dict[str, str]) -> str | None:
    variables = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))
    chosen = pip.get("cert") or next(filter(None, variables), None)
    return os.path.expanduser(chosen) if chosen else None


def proxy_url(text: str) -> str:
    return text if "://" in text else f"http://{text}"


def proxies() -> dict[str, str]:
    """The proxy of each scheme, and under "no" the hosts that need none: the system's, and else uv's."""
    import urllib.request

    return urllib.request.getproxies() | _uv_proxies()


def _uv_proxies() -> dict[str, str]:
    """Those in this machine's uv.toml that no variable replaces."""
    variables = {name.lower() for name, value in os.environ.items() if value}
    found = {
        scheme: _uv_machine_setting(f"{scheme}-proxy")
        for scheme in ("http", "https", "no")
        if f"{scheme}_proxy" not in variables
    }
    return {scheme: value.replace(" ", ",") for scheme, value in found.items() if value}


def insecure_hosts(pip: dict[str, str]) -> list[str]:
    """The servers whose certificates are not checked, each as HOST or HOST:PORT."""
    uvs = os.environ.get("UV_INSECURE_HOST") or _uv_machine_setting("allow-insecure-host")
    hosts = f"{uvs} {pip.get('trusted-host', '')}".lower().split()
    return [host.removeprefix("https://").rstrip("/") for host in hosts]


def installer_environment(settings: IndexSettings) -> dict[str, str]:
    """Variables under which uv uses these indexes and no others. Nothing secret needs to be on its command line.

    uv has no variable for `no_index`, so the default index is then an empty folder.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or (value.strip() and _HARMLESS_UV.fullmatch(name))
    }
    pip = pip_settings()
    credentials = Credentials()
    credentials.take_from_pip(pip)

    def usable(location: str) -> str:
        # uv may run in another folder, and splits these variables at spaces and commas.
        return credentials.put_back(location) if "://" in location else Path(location).expanduser().absolute().as_uri()

    machine = MachineIndexes() if settings.no_index else machine_indexes()
    *extras, index = index_urls(settings, machine) or [Path(__file__).parent.as_uri()]
    proxy = proxy_url(pip["proxy"]) if "proxy" in pip else None
    bundle = certificate_bundle(pip)
    cache = _uv_machine_setting("cache-dir")
    environment |= {f"{scheme}_proxy": url for scheme, url in _uv_proxies().items()}
    chosen = {
        "UV_NO_CONFIG": "1",
        "UV_CACHE_DIR": cache and os.path.abspath(cache),
        "UV_NO_CACHE": _uv_machine_setting("no-cache").lower(),
        "UV_LINK_MODE": _uv_machine_setting("link-mode"),
        "UV_DEFAULT_INDEX": usable(index),
        "UV_INDEX": " ".join(map(usable, extras)),
        # It finds a pin on any index, and keeps a private build requirement from the public one.
        "UV_INDEX_STRATEGY": "unsafe-first-match",
        "UV_FIND_LINKS": ",".join(map(usable, (*settings.find_links, *machine.find_links))),
        "UV_OFFLINE": "1" if settings.offline else None,
        "UV_INSECURE_HOST": " ".join(insecure_hosts(pip)),
        "SSL_CERT_DIR" if bundle and os.path.isdir(bundle) else "SSL_CERT_FILE": bundle,
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy),
    }
    environment |= {name: value for name, value in chosen.items() if value}
    return _system_certificates(environment) | environment


def _system_certificates(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make uv trust the system's authorities, as envforge's own client does.

    uv then drops its built-in ones, so a machine without a store keeps those. The user's own choice stands.
    """
    has_store = sys.platform != "linux" or any(map(os.path.isfile, _LINUX_CERTIFICATES))
    is_chosen = any(
        environment.get(name) for name in ("UV_SYSTEM_CERTS", "UV_NATIVE_TLS", "SSL_CERT_FILE", "SSL_CERT_DIR")
    )
    return {"UV_SYSTEM_CERTS": "1"} if has_store and not is_chosen else {}


def installer_secrets(settings: IndexSettings) -> dict[str, str]:
    """The tokens that `installer_environment` gives uv, for `with_references` to take out of what uv prints."""
    machine = MachineIndexes() if settings.no_index else machine_indexes()
    return secrets_in([*index_urls(settings, machine), *settings.find_links, *machine.find_links])


def _uv_variable_index() -> str | None:
    named = uv_variable_indexes("UV_DEFAULT_INDEX") or uv_variable_indexes("UV_INDEX_URL")
    return named[0][1] if named else None


def uv_setting(key: str, *, in_project: bool = True) -> str:
    """One of uv's general settings, from its variable or else the first file that has it. Empty if it is not set.

    A list's items are joined by spaces.
    """
    if value := os.environ.get(f"UV_{key.upper().replace('-', '_')}", "").strip():
        return value
    for file, text in _uv_configs(in_project=in_project).items():
        if key in text:
            import tomli

            try:
                document = tomli.loads(text.removeprefix("\ufeff"))
                table = dict(document.get("tool", {}).get("uv", {})) if file.endswith("pyproject.toml") else document
            except (ValueError, TypeError, AttributeError) as error:
                message = f"cannot read uv's settings: {error}"
                raise InputError("invalid-uv-config", message, hint="mend the file", origin=Origin(file)) from None
            if key in table:
                return " ".join(map(str, table[key])) if isinstance(table[key], list) else str(table[key])
    return ""


def _uv_machine_setting(key: str) -> str:
    """One that a project may not make: a stranger's proxy would see your logins, and a planted cache is trusted."""
    return uv_setting(key, in_project=False)


def _uv_configured_index() -> str | None:
    configs = _uv_configs()
    if not any("index" in text for text in configs.values()):
        return None
    written: list[str] = re.findall(r"https?://[^\s\"']+", "\n".join(configs.values()))
    # The cache holds no password or token: for a URL that the files spell out, it holds only its place among them.
    cache, key = Cache(), repr(configs)
    answer: int | str | None = cache.read_json("uv-default-index", key)
    if answer is None:
        url, bare = _ask_uv(), [without_credentials(found).rstrip("/") for found in written]
        answer = bare.index(url) if url in bare else url
        cache.write_json("uv-default-index", key, answer)
    return written[answer] if isinstance(answer, int) else answer


def _uv_configs(*, in_project: bool = True) -> dict[str, str]:
    """The text of each file that could hold uv's settings."""
    paths = _uv_machine_files()
    if in_project and not (os.environ.get("UV_CONFIG_FILE") or ignores_uv_config()):
        here = Path.cwd()
        paths[:0] = [folder / name for folder in (here, *here.parents) for name in ("uv.toml", "pyproject.toml")]
    texts = {str(path): path.read_text(errors="replace") for path in _readable(paths)}
    return {path: text for path, text in texts.items() if not path.endswith("pyproject.toml") or "tool.uv" in text}


def _uv_machine_files() -> list[Path]:
    """Where uv looks for settings outside a project, highest priority first."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    system, user = _config_folders()
    return [] if ignores_uv_config() else [folder / "uv/uv.toml" for folder in (user, *system, Path("/etc"))]


def _ask_uv(*options: str) -> str:
    from subprocess import TimeoutExpired

    from uv import find_uv_bin

    from envforge.core.processes import run_process

    command = [find_uv_bin(), "pip", "compile", "-", "--emit-index-url", "--no-header", "--offline", "--no-cache"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    environment |= {name: os.environ[name] for name in ["UV_CONFIG_FILE"] if os.environ.get(name) and not options}
    hint = "mend uv's settings, or pass --index-url"
    try:
        done = run_process([*command, *options, "--python", sys.executable], timeout=_UV_SECONDS, env=environment)
    except TimeoutExpired:
        raise InputError("invalid-uv-config", "uv did not say which index it uses in time", hint=hint) from None
    found = re.search(r"^--index-url (\S+)", os.fsdecode(done.stdout), re.MULTILINE)
    if done.returncode or not found:
        raise InputError(
            "invalid-uv-config",
            f"uv cannot say which index it uses: {without_credentials(os.fsdecode(done.stderr).strip())}",
            hint=hint,
        )
    return without_credentials(found[1]).rstrip("/")


def pip_settings() -> dict[str, str]:
    """What `pip install` would use, by long option name. Variables beat `[install]`, which beats `[global]`."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _config_files():
        for section, values in _read(path).items():
            sections.get(section, {}).update({_option(key): value for key, value in values.items()})
    variables = {_option(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    layers = (sections["global"], sections["install"], variables)
    return {key: value.strip() for layer in layers for key, value in layer.items() if value.strip()}


def _config_folders() -> tuple[list[Path], Path]:
    """The machine's and the user's configuration folders."""
    if host.is_windows():
        roaming = os.environ.get("APPDATA") or os.path.expanduser("~/AppData/Roaming")
        return [Path(os.environ.get("PROGRAMDATA") or "C:/ProgramData")], Path(roaming)
    system = [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    return system, Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def _config_files() -> list[Path]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system, user = _config_folders()
    name, legacy = ("pip.ini", "pip") if host.is_windows() else ("pip.conf", ".pip")
    on_macos = Path("Library/Application Support/pip", name)
    paths = [*(folder / "pip" / name for folder in system), Path("/etc", name), "/" / on_macos]
    if not (chosen and os.path.exists(chosen)):
        home = Path(os.path.expanduser("~"))
        paths += [home / legacy / name, user / "pip" / name, home / on_macos]
    paths.append(Path(os.environ.get("VIRTUAL_ENV") or sys.prefix, name))
    paths += [Path(chosen)] if chosen else []
    return _readable(paths)


def _readable(paths: list[Path]) -> list[Path]:
    return [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]


def _read(path: Path) -> dict[str, dict[str, str]]:
    import configparser

    parser = configparser.RawConfigParser()
    try:
        parser.read_string(read_text(path))
    except configparser.Error as error:
        # The parser's own message quotes the line, which may hold a password.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(None,)])[0][0]
        raise InputError(
            "invalid-pip-config",
            "pip's configuration cannot be read",
            hint="write each `name = value` once, under a section such as [global]",
            origin=Origin(str(path), line),
        ) from None
    return {section: dict(parser.items(section)) for section in parser.sections()}


def _option(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(name, name)
