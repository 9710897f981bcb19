"""A `-f` page whose address names a torch has wheels for no other. Under `--forward` it follows the locked torch."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from packaging.version import Version

from envforge.core.errors import NetworkError
from envforge.core.findings import Finding
from envforge.core.requirements import Inputs
from envforge.core.text import without_credentials
from envforge.index.client import Index
from envforge.matrix.builds import cuda_of

# As in /whl/torch-1.8.0+cu111.html and /dist/cu111/torch1.8/index.html
_TORCH = re.compile(r"(?<=/)(torch-?)(\d+\.\d+)(\.\d+)?(?=[/+%]|\.html|$)")
_BUILD = re.compile(r"(?:(?<=[/+])|(?<=%2[Bb]))(?:cu\d+|cpu)(?=/|\.html|$)")


def pages_for_one_torch(inputs: Inputs) -> list[str]:
    """A folder or a wheel that the user has at hand is none."""
    remote = (url for url in inputs.find_links if url.startswith("http") and not url.endswith(".whl"))
    return [url for url in remote if _TORCH.search(urlsplit(url).path)]


def with_pages_for(inputs: Inputs, torch: Version, build: str, index: Index, known: Collection[str]) -> Inputs:
    """Swap each page for its sibling for this torch, or leave it out. The `known` pages are sure to exist."""
    links, findings = list(inputs.find_links), list(inputs.findings)
    for page in pages_for_one_torch(inputs):
        if (sibling := _sibling(page, torch, build)) == page:
            continue
        links.remove(page)
        outcome = "it is left out"
        with contextlib.suppress(NetworkError):  # some of these hosts answer 403 for a page that they lack
            if without_credentials(sibling) in known or index.fetch_text(sibling, impatient=True) is not None:
                links += [] if sibling in links else [sibling]
                outcome = f"the lock uses {without_credentials(sibling)}"
        message = f"{without_credentials(page)} is not for torch {torch.public} ({build}), so {outcome}"
        findings.append(Finding("page-moved", "warning", ("torch",), message))
    return dataclasses.replace(inputs, find_links=links, findings=findings)


def _sibling(page: str, torch: Version, build: str) -> str:
    """The page itself, if its wheels load under this torch."""
    parts, series = urlsplit(page), "{}.{}".format(*torch.release)
    named, label = _TORCH.search(parts.path), _BUILD.search(parts.path)
    cuda = label and cuda_of(label[0])
    if named and named[2] == series and (not cuda or cuda[:1] == (cuda_of(build) or ())[:1]):
        return page
    path = _TORCH.sub(lambda found: found[1] + series + (".0" if found[3] else ""), parts.path)
    return parts._replace(path=_BUILD.sub(build, path)).geturl()
