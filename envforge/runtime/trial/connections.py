"""Tell envforge's guard which of a Python process's connections are known to be harmless.

The guard stops the trial before any other connection to another machine. Where there is no guard, this module does
that for Python's own sockets.
"""

import fcntl
import functools
import os
from typing import Any

from .clients import is_approved
from .patching import AfterImport, Function, replace
from .process import CONNECTION, Process

CHECKED = os.O_APPEND  # marks the socket of a hooked HTTP client. The flag means nothing to a socket
STORE = "store-{pid}-{port}"  # a file in the trial's folder: that process takes part in torch's rendezvous


def is_open(host: str, port: int, rules: "dict[str, Any]") -> bool:
    """Whether any program may connect there. `host` is a numeric address."""
    import ipaddress

    address = ipaddress.ip_address(host.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    is_ours = address.is_loopback or address.is_unspecified or str(address) in rules["hosts"]
    return port in rules["ports"] or (is_ours and port not in rules["closed_ports"])


def watch_connections(process: Process, rules: "dict[str, Any]", imports: AfterImport) -> None:
    def checking(connect: Function) -> Function:
        @functools.wraps(connect)
        def call(connection: Any, address: Any) -> Any:
            if is_approved():
                fcntl.fcntl(connection, fcntl.F_SETFL, fcntl.fcntl(connection, fcntl.F_GETFL) | CHECKED)
            elif not rules["is_guarded"] and _leaves_the_machine(connection, address, rules):
                process.refuse(CONNECTION, f"{address[0]} port {address[1]}")
            return connect(connection, address)

        return call

    def announcing(initialise: Function) -> Function:
        def call(store: Any, *arguments: Any, **keywords: Any) -> None:
            port = keywords.get("port", arguments[1] if len(arguments) > 1 else 0)
            process.create(STORE.format(pid=os.getpid(), port=port))
            initialise(store, *arguments, **keywords)

        return call

    for method in ("socket.connect", "socket.connect_ex"):
        imports.add("socket", functools.partial(replace, method, checking))
    for method in ("TCPStore.__init__", "FileStore.__init__"):
        imports.add("torch.distributed", functools.partial(replace, method, announcing))


def _leaves_the_machine(connection: Any, address: Any, rules: "dict[str, Any]") -> bool:
    import socket

    if connection.family not in (socket.AF_INET, socket.AF_INET6) or connection.type & socket.SOCK_DGRAM:
        return False
    found = socket.getaddrinfo(address[0] or None, address[1], connection.family)
    return not is_open(str(found[0][4][0]), address[1], rules)
