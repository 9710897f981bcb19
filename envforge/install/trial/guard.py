"""Have Linux ask before a command changes a file or makes a connection, by a seccomp filter. That needs no privilege.

It guards against accidents, and is no sandbox. If envforge dies, every call that it would have been asked about fails.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import select
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from envforge.install.trial.system import call_libc, prctl
from envforge.runtime.trial.tree import CHANGE, CREATE, READ, UNGUARDED, UNLINK, access_of, is_inside


class Write(NamedTuple):
    path: str  # absolute
    access: str
    follow: bool  # a link at the end of the path
    creates: bool  # the path, if it does not exist


class Connection(NamedTuple):
    thread: int
    host: str  # a numeric address
    port: int
    flags: int  # of the socket's descriptor


class _Operand(NamedTuple):
    """The positions of a system call's arguments that name a file."""

    folder: int | None  # a descriptor. With no path, it is the file's own
    path: int | None
    access: str
    follow: bool = False
    creates: bool = False
    flags: int | None = None  # they may say otherwise about following


class _Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    operands: tuple[_Operand, ...]


_OPEN = "open"  # an access that the flags decide
_AT_RENAME = (_Operand(0, 1, UNLINK), _Operand(2, 3, UNLINK, creates=True))
_BY_PATH, _BY_LINK = (_Operand(None, 0, CHANGE, True),), (_Operand(None, 0, CHANGE),)
_BY_DESCRIPTOR = (_Operand(0, None, CHANGE, True),)
_CALLS = {
    "open": _Call(2, None, (_Operand(None, 0, _OPEN, flags=1),)),
    "openat": _Call(257, 56, (_Operand(0, 1, _OPEN, flags=2),)),
    "creat": _Call(85, None, (_Operand(None, 0, CHANGE, True, True),)),
    "truncate": _Call(76, 45, _BY_PATH),
    "rename": _Call(82, None, (_Operand(None, 0, UNLINK), _Operand(None, 1, UNLINK, creates=True))),
    "renameat": _Call(264, 38, _AT_RENAME),
    "renameat2": _Call(316, 276, _AT_RENAME),
    "unlink": _Call(87, None, (_Operand(None, 0, UNLINK),)),
    "unlinkat": _Call(263, 35, (_Operand(0, 1, UNLINK),)),
    "rmdir": _Call(84, None, _BY_LINK),
    "mkdir": _Call(83, None, (_Operand(None, 0, CREATE, creates=True),)),
    "mkdirat": _Call(258, 34, (_Operand(0, 1, CREATE, creates=True),)),
    "mknod": _Call(133, None, (_Operand(None, 0, CREATE, creates=True),)),
    "mknodat": _Call(259, 33, (_Operand(0, 1, CREATE, creates=True),)),
    "symlink": _Call(88, None, (_Operand(None, 1, CREATE, creates=True),)),
    "symlinkat": _Call(266, 36, (_Operand(1, 2, CREATE, creates=True),)),
    # A new hard link is a way to change the file.
    "link": _Call(86, None, (*_BY_LINK, _Operand(None, 1, CREATE, creates=True))),
    "linkat": _Call(265, 37, (_Operand(0, 1, CHANGE, True), _Operand(2, 3, CREATE, creates=True))),
    "chmod": _Call(90, None, _BY_PATH),
    "fchmod": _Call(91, 52, _BY_DESCRIPTOR),
    "fchmodat": _Call(268, 53, (_Operand(0, 1, CHANGE, True),)),
    "fchmodat2": _Call(452, 452, (_Operand(0, 1, CHANGE, True, flags=3),)),
    "chown": _Call(92, None, _BY_PATH),
    "fchown": _Call(93, 55, _BY_DESCRIPTOR),
    "lchown": _Call(94, None, _BY_LINK),
    "fchownat": _Call(260, 54, (_Operand(0, 1, CHANGE, True, flags=4),)),
    "utime": _Call(132, None, _BY_PATH),
    "utimes": _Call(235, None, _BY_PATH),
    "futimesat": _Call(261, None, (_Operand(0, 1, CHANGE, True),)),
    "utimensat": _Call(280, 88, (_Operand(0, 1, CHANGE, True, flags=3),)),
    "setxattr": _Call(188, 5, _BY_PATH),
    "lsetxattr": _Call(189, 6, _BY_LINK),
    "fsetxattr": _Call(190, 7, _BY_DESCRIPTOR),
    "removexattr": _Call(197, 14, _BY_PATH),
    "lremovexattr": _Call(198, 15, _BY_LINK),
    "fremovexattr": _Call(199, 16, _BY_DESCRIPTOR),
}
_CONNECT = _Call(42, 203, ())
# An address of such a length is a Unix socket's. A data loader connects to one for each tensor, and must not wait.
_UNIX_LENGTHS = range(29, 111)
# io_uring_setup, openat2, setxattrat and removexattrat. Programs go back to the older calls if these are missing.
_ABSENT = (425, 437, 463, 466)
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}  # its code, and the number of `seccomp`

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _MACHINE, _ARGUMENTS = 0, 4, 16  # offsets in seccomp_data
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NO_NEW_PRIVILEGES, _SET_FILTER, _NEW_LISTENER, _CONTINUE = 38, 1, 8, 1
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_QUESTION, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CURRENT_FOLDER, _NO_FOLLOW, _PATH_MAX = -100, 0x100, 4096
_NAMELESS = 0o20000000  # the bit of O_TMPFILE, whose path is only the folder
# Paths that mean another file to each process, and what they are in its folder of /proc.
_OWN_NAMES = {
    "/proc/self": ".",
    "/proc/thread-self": ".",
    "/dev/fd": "fd",
    "/dev/stdout": "fd/1",
    "/dev/stderr": "fd/2",
}
_POLL_MILLISECONDS = 20

# Each returns 0 to let one call happen, an errno to fail it, or None to hold the process for good.
ConnectionJudge = Callable[[Connection], int | None]
WriteJudge = Callable[[list[Write]], int | None]


class Guard:
    def __init__(self, judge_connection: ConnectionJudge, judge_writes: WriteJudge | None) -> None:
        """Without `judge_writes`, files are not watched."""
        self._judge_connection, self._judge_writes = judge_connection, judge_writes
        self._ours, self._theirs = socket.socketpair()
        self._closed = threading.Event()
        calls = [_CONNECT, *(_CALLS.values() if judge_writes else ())]
        self._calls = {number: call for call in calls if (number := getattr(call, platform.machine()))}
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @classmethod
    def works(cls) -> bool:
        """Whether a write is really seen here. It takes Linux 5.5, and a way to read the command's memory."""
        if sys.platform != "linux" or platform.machine() not in _MACHINES:
            return False
        seen: list[Write] = []

        def note(writes: list[Write]) -> int:
            seen.extend(writes)
            return 0

        with (
            contextlib.closing(cls(lambda _: 0, note)) as guard,
            contextlib.suppress(OSError, subprocess.SubprocessError),
        ):
            probe = ["/bin/sh", "-c", ": > /dev/null"]
            return not subprocess.call(probe, preexec_fn=guard.enter, stderr=subprocess.DEVNULL) and bool(seen)
        return False

    def enter(self) -> None:
        """Put the calling process and its descendants under the guard."""
        code, seccomp = _MACHINES[platform.machine()]
        instructions = [struct.pack("HBBI", *instruction) for instruction in self._filter(code)]
        buffer = ctypes.create_string_buffer(b"".join(instructions))
        program = struct.pack("HP", len(instructions), ctypes.addressof(buffer))
        prctl(_NO_NEW_PRIVILEGES, 1)
        listener = call_libc("syscall", *map(ctypes.c_long, (seccomp, _SET_FILTER, _NEW_LISTENER)), program)
        socket.send_fds(self._theirs, [b"."], [listener])
        os.close(listener)

    def _filter(self, machine: int) -> Iterator[tuple[int, int, int, int]]:
        """Each instruction is an operation, how many to skip if true and if false, and a value."""
        yield from [(_LOAD, 0, 0, _MACHINE), (_IF_EQUAL, 1, 0, machine), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
        yield (_LOAD, 0, 0, _NUMBER)
        for number in _ABSENT:
            yield from [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
        for number, call in self._calls.items():
            body = [(_RETURN, 0, 0, _ASK)]
            if call is _CONNECT:
                lengths = [(_IF_AT_LEAST, 0, 1, _UNIX_LENGTHS.start), (_IF_AT_LEAST, 0, 1, _UNIX_LENGTHS.stop)]
                body = [(_LOAD, 0, 0, _ARGUMENTS + 16), *lengths, *body]
            elif (first := call.operands[0]).access == _OPEN and first.flags:
                body = [(_LOAD, 0, 0, _ARGUMENTS + 8 * first.flags), (_IF_ANY_BIT, 0, 1, _WRITING), *body]
            elif call is _CALLS["symlinkat"]:
                body = [(_LOAD, 0, 0, _ARGUMENTS + 8), (_IF_EQUAL, 1, 0, UNGUARDED), *body]
            yield from [(_IF_EQUAL, 0, len(body) + 1, number), *body, (_RETURN, 0, 0, _ALLOW)]
        yield (_RETURN, 0, 0, _ALLOW)

    def _serve(self) -> None:
        for listener in socket.recv_fds(self._ours, 1, 1)[1]:
            waiting = select.poll()
            waiting.register(listener, select.POLLIN)
            try:
                while not self._closed.is_set():
                    for _, event in waiting.poll(_POLL_MILLISECONDS):
                        if not event & select.POLLIN:  # the last process has ended
                            return
                        self._receive(listener)
            finally:
                os.close(listener)

    def _receive(self, listener: int) -> None:
        question = bytearray(_QUESTION.size)
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # a signal took the question back
            fcntl.ioctl(listener, _RECEIVE, question)
            # The answer may have to wait for a large copy, or for a process that is itself about to ask.
            threading.Thread(target=self._answer, args=(os.dup(listener), question), daemon=True).start()

    def _answer(self, listener: int, question: bytearray) -> None:
        key, thread, _, number, _, _, *arguments = _QUESTION.unpack(question)
        try:
            error = self._judge(self._calls[number], thread, arguments)
        except OSError as failure:
            error = failure.errno or errno.EIO
        with contextlib.suppress(OSError):  # it has been killed since
            if error is not None:
                fcntl.ioctl(listener, _SEND, _ANSWER.pack(key, 0, -error, 0 if error else _CONTINUE))
        os.close(listener)

    def _judge(self, call: _Call, thread: int, arguments: list[int]) -> int | None:
        if self._judge_writes and call is not _CONNECT:
            return self._judge_writes([_write_of(operand, thread, arguments) for operand in call.operands])
        connection = _connection_of(thread, ctypes.c_int(arguments[0]).value, arguments[1])
        return self._judge_connection(connection) if connection else 0

    def close(self) -> None:
        self._closed.set()
        self._theirs.close()
        self._thread.join()
        self._ours.close()


def _connection_of(thread: int, descriptor: int, address: int) -> Connection | None:
    """None unless it is over IP. Connecting by UDP sends nothing: programs do it to learn their own address."""
    raw = _bytes_at(thread, address).ljust(24, b"\0")
    family = int.from_bytes(raw[:2], sys.byteorder)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    if os.getxattr(f"/proc/{thread}/fd/{descriptor}", "system.sockprotoname").startswith(b"UDP"):
        return None
    with open(f"/proc/{thread}/fdinfo/{descriptor}") as details:
        flags = int(details.read().partition("flags:")[2].split()[0], 8)
    host = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
    return Connection(thread, host, int.from_bytes(raw[2:4], "big"), flags)


def _write_of(operand: _Operand, thread: int, arguments: list[int]) -> Write:
    path = "" if operand.path is None else _text_at(thread, arguments[operand.path])
    folder = _CURRENT_FOLDER if operand.folder is None else ctypes.c_int(arguments[operand.folder]).value
    if not path and folder == _CURRENT_FOLDER:
        raise FileNotFoundError(errno.ENOENT, "an empty path")
    if not path.startswith("/"):
        start = f"/proc/{thread}/" + ("cwd" if folder == _CURRENT_FOLDER else f"fd/{folder}")
        path = f"{os.readlink(start)}/{path}" if path else start
    for name, meaning in _OWN_NAMES.items():
        if is_inside(path, name):
            path = f"/proc/{thread}/{meaning}{path.removeprefix(name)}"
    flags = 0 if operand.flags is None else arguments[operand.flags]
    if operand.access == _OPEN:
        access = READ if flags & _NAMELESS else access_of(flags)
        return Write(path, access, not flags & os.O_NOFOLLOW, bool(flags & os.O_CREAT))
    return Write(path, operand.access, operand.follow and not flags & _NO_FOLLOW, operand.creates)


def _text_at(thread: int, address: int) -> str:
    return os.fsdecode(_bytes_at(thread, address).partition(b"\0")[0]) if address else ""


def _bytes_at(thread: int, address: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), _PATH_MAX, address)
