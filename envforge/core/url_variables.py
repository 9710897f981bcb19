"""Keep tokens out of URLs: a URL holds `${NAME}` in its path or query until a request is made.

- `${NAME}` is a variable of the environment.
- `${NAME.2}` is the second part of one whose value is a whole URL or path. A lock spells the parts as `${NAME}` again.
- A token that was written out gets a name, and its value moves to the login: `https://${NAME}=VALUE;@HOST/${NAME}`.
  There it is kept, handed on and dropped just as a password is.

Only the user's own text may name a variable, so a server's text goes through `with_references` or `escaped` first.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from urllib.parse import quote, unquote

from envforge.core.errors import InputError
from envforge.core.text import SECRET_PARAMETER, redacted, without_credentials

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
REFERENCE = re.compile(r"\$\{([A-Z0-9_]+)(?:\.(\d+))?\}")
TOKEN_PREFIX = "ENVFORGE_TOKEN_"

_URL = re.compile(r"""(?i)(?P<server>(?:git\+)?(?:https?|ssh)://[^\s/?#'"]+)(?P<rest>[^\s'"#]*)""")
_CARRIED = re.compile(r"\$\{(\w+)\}=([^;@/]*);")
_PART = re.compile(r"[^/?&]+")
_ARCHIVE = re.compile(r"(?i)\.(whl|zip|tgz|tar(\.\w+)?)$")
_SECRET_NAME = re.compile(r"[A-Z0-9_]*(TOKEN|SECRET|PASS|KEY|CRED|AUTH(?!OR)|JWT|(?<![A-Z])PAT(?![A-Z]))[A-Z0-9_]*")
_ANNOUNCES_TOKEN = ("t", "token", "auth", "key", "secret")
_INDEX_FOLDER = re.compile(r"/(\+?simple|pypi)(/|$)")
_BUILD_LABEL = re.compile(r"(?i)(cu|cuda|rocm|torch|pyt?|pt|cp|cxx|linux|x)\d+")
_MIXED_CASE_TOKEN = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z0-9]{10,}")
_SHORTEST_SECRET = 4
_SHORTEST_TOKEN = 8


def expand_variables(text: str, tokens: Mapping[str, str] | None = None) -> str:
    """Replace every variable. As in pip, one that is unset or empty stays as written."""
    return REFERENCE.sub(lambda reference: _value(reference, tokens or {}) or reference[0], text)


def expand_outside_urls(text: str) -> str:
    """Replace the variables in the user's text, except in the path and query of a URL, where one may be a token."""
    return re.sub(r"\S+", lambda word: _expand_word(word[0]), text) if "${" in text else text


def _expand_word(word: str) -> str:
    done, position = "", 0
    for variable in VARIABLE.finditer(word):
        done, position = done + word[position : variable.start()], variable.end()
        value, url = os.environ.get(variable[1]), _URL.search(done)
        is_in_path = url and url.end() == len(done) and url["rest"] and not _has_revision(url)
        # A wheel's name says what it holds, and is no secret.
        ends_wheel = "?" not in done and re.fullmatch(r"[^?#]*\.whl([?#\[;'\"].*)?", value or "") is not None
        in_wheel = "?" not in done and re.match(r"[^/?#]*\.whl($|[?#\[;'\"])", expand_variables(word[position:]))
        if not value or (is_in_path and not (ends_wheel or in_wheel)):
            done += variable[0]
        else:
            done += _in_parts(variable[1]) if is_in_path or _URL.match(value) else value
    return done + word[position:]


def _has_revision(url: re.Match[str]) -> bool:
    """Whether this is a git URL with `@REVISION`, which a lock must hold as it is."""
    return url["server"].startswith("git+") and "@" in url["rest"]


def _split_value(name: str) -> tuple[str, str, str]:
    """A variable's server, its path and query, and what follows them."""
    value = os.environ.get(name, "")
    if url := _URL.match(value):
        return (value, "", "") if _has_revision(url) else (url["server"], url["rest"], value[url.end() :])
    path, mark, fragment = value.partition("#")
    return "", path, mark + fragment


def _in_parts(name: str) -> str:
    """A variable's value with a reference for each part of its path and query, except an archive's name."""
    server, path, end = _split_value(name)
    numbers = iter(range(1, len(path) + 1))

    def hidden(part: re.Match[str]) -> str:
        reference = f"${{{name}.{next(numbers)}}}"
        is_only_part = not server and part[0] == path
        return part[0] if is_only_part or (_ARCHIVE.search(part[0]) and "?" not in path[: part.start()]) else reference

    return server + _PART.sub(hidden, path) + end


def as_written(url: str) -> str:
    """`url`, which has no login, with each variable that was taken apart as `${NAME}` again, for pip to expand."""
    for name in dict.fromkeys(name for name, number in REFERENCE.findall(url) if number):
        if "${" in (parts := without_credentials(_in_parts(name))):
            url = url.replace(parts, f"${{{name}}}")
    return url


def _value(reference: re.Match[str], tokens: Mapping[str, str]) -> str | None:
    name, number = reference.groups()
    if not number:
        return tokens.get(name) or os.environ.get(name)
    parts = _PART.findall(_split_value(name)[1])
    return parts[int(number) - 1] if 0 < int(number) <= len(parts) else None


def expand_url(url: str, tokens: Mapping[str, str]) -> str:
    """The URL to request. `tokens` come from `split_tokens`. Raises InputError for a variable that is unset."""

    def value(reference: re.Match[str]) -> str:
        if found := _value(reference, tokens):
            return found
        message = f"${{{reference[1]}}} is not set, and {without_credentials(url)} needs it"
        is_token = reference[1].startswith(TOKEN_PREFIX)
        raise InputError("invalid-url", message, hint="export it" + ", with the URL's token as its value" * is_token)

    return REFERENCE.sub(value, url)


def hide_tokens(url: str) -> str:
    """A URL with a variable in place of each token that is written out in its path or query."""
    found = _URL.match(url)
    if found is None or not url.lower().startswith(("http", "git+http")) or not found["rest"].strip("/"):
        return url
    path, mark, query = found["rest"].partition("?")
    written = _tokens_in_path(path, is_git=url.lower().startswith("git+"))
    written += [parameter[0].removeprefix(parameter[1]) for parameter in SECRET_PARAMETER.finditer(mark + query)]
    # A shell has often put the token there, from a variable that the lock can then name.
    words = set(re.split(r"[/?&=]", found["rest"]))
    names = {
        value: name
        for name, value in sorted(os.environ.items(), reverse=True)
        if value in words and len(value) >= _SHORTEST_TOKEN and _SECRET_NAME.fullmatch(name)
    }
    # The digest tells two tokens apart, and is too short to give one away.
    carried = {
        token: TOKEN_PREFIX + hashlib.sha256(os.fsencode(token)).hexdigest()[:6].upper()
        for token in written
        if token not in names and "${" not in token
    }
    rest = found["rest"]
    for token, name in (names | carried).items():
        rest = re.sub(rf"(?<=[/=]){re.escape(token)}(?![^/?&])", f"${{{name}}}", rest)
    return with_tokens(found["server"] + rest + url[found.end() :], {name: token for token, name in carried.items()})


def without_secrets(text: str) -> str:
    """The user's text as it may be shown or recorded: its URLs have no login, and a variable for each token."""
    return redacted(_URL.sub(lambda url: hide_tokens(url[0]), text))


def without_secret_values(text: str) -> str:
    """`text` without the value of any secret variable of this process, such as HF_TOKEN."""
    for name, value in sorted(os.environ.items(), key=lambda variable: -len(variable[1])):
        if len(value) >= _SHORTEST_TOKEN and _SECRET_NAME.fullmatch(name) and not os.path.exists(value):
            text = text.replace(value, "****")
    return text


def _tokens_in_path(path: str, *, is_git: bool) -> list[str]:
    """The folders that look like tokens. A repository's owner, name and revision never do."""
    folders = path.partition("@")[0].split("/")[:-2] if is_git else path.split("/")
    in_root = path[: root.start()].split("/") if (root := _INDEX_FOLDER.search(path)) else []
    is_file = _ARCHIVE.search(path) is not None  # its folders are often named for a hash, a tag or a build
    found = []
    for previous, folder in pairwise(folders):
        is_announced = previous.lower() in _ANNOUNCES_TOKEN and not _ARCHIVE.search(folder)
        if len(folder) < _SHORTEST_TOKEN or re.search(r"(?i)\.html?$", folder):
            continue
        if re.fullmatch(r"[0-9a-f]{32,}", folder) and (is_file or len(folder) == 40):  # it may be a hash or a commit
            is_token = is_git or folder in in_root
        else:
            is_token = _looks_random(folder) and not (is_file and _MIXED_CASE_TOKEN.fullmatch(folder) is None)
        found += [folder] if is_token or is_announced else []
    return found


def _looks_random(part: str) -> bool:
    bare = _BUILD_LABEL.sub("-", part)
    is_mixed = len(re.findall(r"\d[A-Za-z]", bare)) >= 2 or len(re.findall(r"[a-z][A-Z]", bare)) >= 5
    is_long = any(re.search(r"\d", word) and not word.isdigit() for word in re.findall(r"[^\W_]{16,}", bare))
    return is_mixed or is_long or re.search(r"(?i)s[e3]cr[e3]t|tok[e3]n(?!i[sz])", part) is not None


def with_tokens(url: str, tokens: Mapping[str, str]) -> str:
    """`url` with the values of those `tokens` that it names in its login."""
    named = (name for name in dict.fromkeys(VARIABLE.findall(url)) if name in tokens)
    carried = "".join(f"${{{name}}}={quote(tokens[name], safe='')};" for name in named)
    if not carried:
        return url
    return url.replace("://", f"://{carried}" + ("" if url != without_credentials(url) else "@"), 1)


def split_tokens(url: str) -> tuple[str, dict[str, str]]:
    """The inverse of `with_tokens`."""
    tokens = {name: unquote(value) for name, value in _CARRIED.findall(url)} if "}=" in url else {}
    return (_CARRIED.sub("", url).replace("://@", "://", 1) if tokens else url), tokens


def secrets_in(urls: Iterable[str], tokens: Mapping[str, str] | None = None) -> dict[str, str]:
    """The values that the variables of `urls` stand for, each with its reference. A path is given part by part."""
    secrets: dict[str, str] = {}
    for url in urls:
        url, carried = split_tokens(url)
        for reference in REFERENCE.finditer(url):
            value = _value(reference, {**(tokens or {}), **carried}) or ""
            parts = _PART.findall(_split_value(reference[1])[1]) if re.search("[/?&]", value) else []
            secrets |= {part: f"${{{reference[1]}.{number}}}" for number, part in enumerate(parts, 1)}
            secrets |= {} if parts else dict.fromkeys((value, quote(value, safe="")), reference[0])
    return {value: reference for value, reference in secrets.items() if len(value) >= _SHORTEST_SECRET}


def with_references(text: str, secrets: Mapping[str, str]) -> str:
    """A server's link or a program's output, with the `secrets` of `secrets_in` as variables again."""
    if not secrets:
        return text
    # A short value, such as `cu126`, is hidden only as a whole word. A server's name never is.
    words = (
        re.escape(value) if len(value) >= _SHORTEST_TOKEN else rf"(?<![\w%]){re.escape(value)}(?!\w)"
        for value in sorted(secrets, key=len, reverse=True)
    )
    return re.sub("|".join([r"(?:\w+:|^)//[^\s/]*", *words]), lambda found: secrets.get(found[0], found[0]), text)


def escaped(url: str) -> str:
    """A URL from a server or a package, which must not be given the value of any variable."""
    return url.replace("${", "%24%7B")
