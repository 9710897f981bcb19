"""Which indexes a resolution uses. PyTorch's is never a general one: its stale copies would shadow other packages."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from packaging.specifiers import SpecifierSet

from envforge.core.data import read_compat
from envforge.core.distributions import IndexOrder, IndexSettings
from envforge.core.errors import InputError
from envforge.core.lock import Lock
from envforge.core.mirrors import mirrors_with_tokens
from envforge.core.requirements import Inputs, PackageIndex, Requirement, exact_version
from envforge.core.target import Target
from envforge.core.text import without_credentials
from envforge.core.url_variables import expand_outside_urls, hide_tokens
from envforge.index.credentials import Credentials
from envforge.index.settings import default_index_url, torch_index_url
from envforge.index.settings import folder_on_torch_index as folder_on_torch_index
from envforge.index.shipped import platform_of

_BUILD = r"cpu|cu\d+"


class Indexes(NamedTuple):
    settings: IndexSettings
    hinted_build: str | None  # the build of torch that a URL on PyTorch's index asked for


def choose_indexes(command_line: IndexSettings, inputs: Inputs) -> Indexes:
    builds: list[str] = []

    def general(urls: Iterable[str | None]) -> tuple[str, ...]:
        kept: dict[str, str] = {}  # by the URL without its login, so that one with a login replaces a lock's
        for url in filter(None, urls):
            folder = folder_on_torch_index(url)
            if folder is None or (torch_index_url() and re.match("nightly|test|preview|rocm|xpu|lts", folder)):
                usable = _usable(url)
                if kept.get(bare := without_credentials(usable), bare) == bare:
                    kept[bare] = usable
            else:
                builds.extend(re.findall(f"^(?:{_BUILD})", folder))
        return tuple(kept.values())

    own = [tie._replace(url=url) for tie in inputs.package_indexes for url in general([tie.url])]
    on_torch_index = list(_ties_to_torch_index(command_line, inputs))
    own += on_torch_index
    order = IndexOrder(
        inputs.first_index,
        tuple(sorted({(tie.package, without_credentials(tie.url)) for tie in own})),
        tuple(sorted({without_credentials(tie.url) for tie in own if tie.is_explicit})),
        tuple(dict.fromkeys(map(without_credentials, general(inputs.supplemental_urls)))),
    )
    limits = (*inputs.requirements, *inputs.constraints) if order.supplemental else ()
    wanted = {(limit.name, str(limit.specifier)) for limit in limits if limit.name and limit.specifier}
    # An installer knows no package's own index, and is held to the right files by their hashes.
    named = (inputs.index_url, *inputs.extra_index_urls, *inputs.find_links, *command_line.extra_index_urls)
    known = {recorded_form(url) for url in named if url}
    further = [tie.url for tie in own if without_credentials(tie.url) not in known]
    direct = [line for line in (*inputs.requirements, *inputs.constraints, *inputs.overrides) if line.url]
    located = {*(line.name for line in direct if line.name), *(tie.package for tie in own)}
    settings = dataclasses.replace(
        command_line,
        located=tuple(sorted(located)),
        order=order if any(order) else command_line.order,
        wanted=tuple(sorted(wanted)),
        index_url=next(iter(general([command_line.index_url, inputs.index_url])), None),
        extra_index_urls=(
            *general([*command_line.extra_index_urls, *inputs.extra_index_urls, *further]),
            *dict.fromkeys(tie.url for tie in on_torch_index),
        ),
        find_links=general([*command_line.find_links, *inputs.find_links]),
        no_index=command_line.no_index or inputs.no_index,
    )
    return Indexes(settings, builds[0] if builds else None)


def _ties_to_torch_index(command_line: IndexSettings, inputs: Inputs) -> Iterator[PackageIndex]:
    """Open a build's folder that the user named to a pin such as torchao==0.11.0+cu126, and to what is built there."""
    named = [tie.url for tie in inputs.package_indexes]
    for given in (command_line, inputs):
        named += filter(None, (given.index_url, *given.extra_index_urls, *given.find_links))
    folders = [folder for folder in map(folder_on_torch_index, named) if folder is not None]
    root = torch_index_url()
    if not (root and folders):
        return
    from envforge.matrix.load import load_matrix

    builds = [found[1] for folder in folders if (found := re.match(rf"({_BUILD})/", folder))]
    has_all_builds = any(folder in ("", "torch_stable.html/") for folder in folders)
    built_there = read_compat("extensions.toml")["on-torch-index"]
    ties: dict[str, str] = {}
    for pin in (*inputs.requirements, *inputs.constraints):
        if pin.url or not pin.name or load_matrix().is_torch_family(pin.name):
            continue
        label = (version := exact_version(pin)) and version.local
        if label and (label in builds or (has_all_builds and re.fullmatch(_BUILD, label))):
            ties[pin.name] = label
        if pin.name in built_there and (build := ties.get(pin.name) or next(iter(builds), None)):
            ties = dict.fromkeys(built_there, build) | ties  # they need each other
    yield from (PackageIndex(name, f"{root}/{build}", is_explicit=True) for name, build in ties.items())


def _usable(location: str) -> str:
    """An index or a find-links location as a URL, with no token in its path or query."""
    location = expand_outside_urls(location)
    if "://" in location:
        # A space would hide where a password ends.
        return hide_tokens(re.sub(r"\s", lambda space: quote(space[0]), location.strip()))
    if "@" in location and not os.path.exists(location):
        message = f"the index at {location.rpartition('@')[2]} has no scheme"
        raise InputError("invalid-url", message, hint="start its URL with https://")
    return Path(os.path.abspath(location)).as_uri()


def recorded_form(url: str) -> str:
    """An index's URL as a lock records it: with no login and no token."""
    return without_credentials(hide_tokens(expand_outside_urls(url)))


def with_shipped_wheels(settings: IndexSettings, target: Target) -> IndexSettings:
    return dataclasses.replace(settings, shipped_platform=platform_of(target) if target.overlay else None)


def logins_in(settings: IndexSettings, inputs: Inputs) -> tuple[str, ...]:
    urls = [settings.index_url, *settings.extra_index_urls, *settings.find_links]
    urls += [requirement.url for requirement in (*inputs.requirements, *inputs.constraints)]
    return tuple(url for url in urls if url and url != without_credentials(url))


def with_login(url: str, lock: Lock) -> str:
    """`url` with the login that the lock's inputs gave for its server, unless it has its own."""
    logins = (*lock.logins, *mirrors_with_tokens())
    if not logins:
        return url
    credentials = Credentials()
    for given in logins:
        credentials.take(given.removeprefix("git+"))
    address = url.removeprefix("git+")
    return url.removesuffix(address) + credentials.with_login(address)


def index_inputs(lock: Lock) -> Inputs:
    """The lock's indexes, as inputs that hold nothing else."""
    order = lock.index_order
    return Inputs(
        index_url=lock.index_url,
        extra_index_urls=list(lock.extra_index_urls),
        find_links=list(lock.find_links),
        no_index=lock.no_index,
        first_index=order.first_index,
        supplemental_urls=list(order.supplemental),
        package_indexes=[PackageIndex(name, url, url in order.explicit) for name, url in order.packages],
    )


def indexes_of(lock: Lock, command_line: IndexSettings) -> IndexSettings:
    """Where to install `lock` from. It holds no credentials, so the same index as the user gives it wins."""
    index_url = command_line.index_url or lock.index_url
    if index_url and index_url.rstrip("/") == without_credentials(default := default_index_url()):
        index_url = command_line.index_url or default

    def merged(given: tuple[str, ...], recorded: tuple[str, ...]) -> list[str]:
        return [*given, *(with_login(url, lock) for url in recorded if url not in map(recorded_form, given))]

    recorded = index_inputs(lock)
    recorded.index_url = index_url and with_login(index_url, lock)
    recorded.extra_index_urls = merged(command_line.extra_index_urls, lock.extra_index_urls)
    recorded.find_links = merged(command_line.find_links, lock.find_links)
    tied = {tie.package for tie in recorded.package_indexes}
    pins = (package for package in lock.packages if package.name in tied and not package.url)
    recorded.constraints = [Requirement(pin.name, pin.name, specifier=SpecifierSet(f"=={pin.version}")) for pin in pins]
    return choose_indexes(command_line, recorded).settings
