"""Decide which connections a trial may make. What it sends on one cannot be seen, so only known readers get out."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import socket
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from envforge.core.data import read_compat
from envforge.core.errors import InputError
from envforge.install.trial.guard import Connection
from envforge.runtime.trial.connections import CHECKED, STORE, is_open

PORTS_VARIABLE = "ENVFORGE_TRIAL_PORTS"
_FIRST_FREE_PORT = 32768  # gloo and NCCL listen where the kernel tells them to


class Network:
    def __init__(self, folder: Path) -> None:
        self._folder, self._known = folder, read_compat("trial.toml")["network"]
        self.rules = {
            "hosts": [*self._known["hosts"], *_own_addresses()],
            "ports": [*self._known["ports"], *_users_ports()],
            "closed_ports": [*self._known["closed_ports"], *_proxy_ports()],
        }
        self.blocked: str | None = None  # where the trial was about to connect

    def judge(self, connection: Connection) -> int | None:
        if connection.flags & CHECKED or is_open(connection.host, connection.port, self.rules):
            return 0
        task = Path(f"/proc/{connection.thread}")
        thread = (task / "comm").read_text(errors="replace")
        pid = int((task / "status").read_bytes().partition(b"\nTgid:")[2].split()[0])
        if thread.startswith(tuple(self._known["threads"])) or self._is_to_a_rank(pid, connection) or self._reads(pid):
            return 0
        program = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
        self.blocked = self.blocked or f"{connection.host} port {connection.port} from `{program}`"
        return None

    def _is_to_a_rank(self, pid: int, connection: Connection) -> bool:
        if (self._folder / STORE.format(pid=pid, port=connection.port)).exists():
            return True
        return (
            connection.port >= _FIRST_FREE_PORT
            and connection.port not in self._known["service_ports"]
            and not ipaddress.ip_address(connection.host).is_global
            and any(self._folder.glob(STORE.format(pid=pid, port="*")))
        )

    def _reads(self, pid: int) -> bool:
        """Whether a known reader is this process, or has started it as git starts ssh."""
        with contextlib.suppress(psutil.Error):
            process: psutil.Process | None = psutil.Process(pid)
            while process and process.pid != os.getpid():
                if only_reads(process.cmdline()):
                    return True
                process = process.parent()
        return False


def only_reads(words: list[str]) -> bool:
    """Whether a command is known to change nothing on a server."""
    rule = read_compat("trial.toml")["network"]["readers"].get(os.path.basename(words[0])) if words else None
    line = "".join(f" {word}" for word in words[1:]) + " "
    if rule is None or not re.match(rule.get("only", ""), line):
        return False
    return "unless" not in rule or not re.search(rule["unless"], line)


def _own_addresses() -> list[str]:
    entries = (entry for interface in psutil.net_if_addrs().values() for entry in interface)
    return [entry.address.partition("%")[0] for entry in entries if entry.family in (socket.AF_INET, socket.AF_INET6)]


def _users_ports() -> list[int]:
    words = os.environ.get(PORTS_VARIABLE, "").replace(",", " ").split()
    if not all(re.fullmatch("[0-9]{1,5}", word) for word in words):
        raise InputError("usage", f"{PORTS_VARIABLE} must be a list of port numbers", hint="for example: 5432,6379")
    return list(map(int, words))


def _proxy_ports() -> list[int]:
    """A proxy on this machine leads to others."""
    ports = []
    for scheme, proxy in urllib.request.getproxies_environment().items():
        with contextlib.suppress(ValueError):
            if scheme != "no" and (port := urlsplit(proxy if "//" in proxy else f"//{proxy}").port):
                ports.append(port)
    return ports
