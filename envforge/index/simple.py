"""Read a Simple API page, JSON or HTML, into file entries in the JSON API's shape."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import unquote, urljoin

from envforge.core.text import without_credentials
from envforge.index.network import Garbled

Entry = dict[str, Any]

ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
SOURCE_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz", ".tar")
SUFFIXES = (".whl", *SOURCE_SUFFIXES)

# html.parser is several times slower, on pages of thousands of links.
_TAG = r"""(?is)<!--.*?(?:-->|\Z)|<(a|base)\s((?:[^<>"']|"[^"]*"|'[^']*')*)>"""
_ATTRIBUTE = r"""([\w-]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*)))?"""


def parse_listing(body: bytes, url: str, *, may_be_cut: bool = False) -> tuple[str, list[Entry]]:
    """The URL that links are relative to, and the entries. Raises Garbled for what is not a list of files."""
    if body[:64].lstrip().startswith(b"{"):
        return url, _json_entries(body)
    import html

    text = body.decode(errors="replace")
    if _is_cut_short(text, may_be_cut):
        raise Garbled("the page is cut short")
    entries = []
    attribute = re.compile(_ATTRIBUTE)
    for tag, inside in re.findall(_TAG, text):
        attributes = {key.lower(): html.unescape(a or b or c) for key, a, b, c in attribute.findall(inside)}
        if "href" in attributes and tag.lower() == "base":
            url = without_credentials(urljoin(url, attributes["href"]))
        elif "href" in attributes:
            entries.append(link_entry(attributes))
    if not any(entry["filename"].endswith((*SUFFIXES, ".egg")) for entry in entries) and not _is_empty_listing(text):
        raise Garbled("the answer is not a list of package files")
    return url, entries


def link_entry(attributes: dict[str, str]) -> Entry:
    url, _, fragment = attributes["href"].strip().partition("#")
    metadata = attributes.get("data-core-metadata", attributes.get("data-dist-info-metadata", "false"))
    return {
        "filename": unquote(url.partition("?")[0].rpartition("/")[2]),
        "url": url,
        "hashes": _hashes(fragment),
        "requires-python": attributes.get("data-requires-python"),
        "yanked": attributes.get("data-yanked", False),
        "upload-time": attributes.get("data-upload-time"),
        "core-metadata": metadata != "false" and (_hashes(metadata) or True),
    }


def _hashes(text: str) -> dict[str, str]:
    return {"sha256": text[7:71]} if text.startswith("sha256=") else {}


def _json_entries(body: bytes) -> list[Entry]:
    try:
        document = json.loads(body)
        entries: list[Entry] = document["files"]
        version = str(document.get("meta", {}).get("api-version", "1"))
        sound = isinstance(entries, list) and all(
            isinstance(entry["filename"], str) and isinstance(entry["url"], str) for entry in entries
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        sound = False
    if not sound:
        raise Garbled("the answer is not a valid Simple API page")
    if version.partition(".")[0] != "1":
        raise Garbled(f"the index speaks version {version} of the Simple API")
    return entries


def _is_cut_short(text: str, may_be_cut: bool) -> bool:
    """The newest releases come last, so half a page would pass for a project that has only older ones."""
    ending = text[-4096:].lower()
    if "</body>" in ending or "</html>" in ending:
        return False
    ends_in_a_link = ending.rfind("<") > ending.rfind(">") or ending.rfind("<a ") > ending.rfind("</a")
    # HTML may leave its closing tags out, so their absence counts only when nothing else vouches for the length.
    return ends_in_a_link or (may_be_cut and bool(re.search(r"(?i)<(html|body)", text)))


def _is_empty_listing(text: str) -> bool:
    """Tell a project without files from a login or error page, which must not read as "no such project"."""
    if re.search(r"(?i)pypi:repository-version|links for |index of /|directory listing for", text):
        return True
    is_blank = not re.sub(r"<[^<>]*>", "", text).strip()
    return is_blank and "</html>" in text.lower() and not re.search(r"(?i)<(form|script|iframe|input)|refresh", text)
