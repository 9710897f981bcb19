"""As the repositories benchmark's, but a Python that leaves the network gets a loopback, for kernels and dashboards."""

import fcntl
import os
import socket
import struct

SET_FLAGS, UP = 0x8914, 1

before = os.readlink("/proc/self/ns/net")
with open(os.path.join(os.path.dirname(__file__), "../../repositories/offline/sitecustomize.py")) as source:
    exec(source.read())  # here, so that it hands this folder on
if os.readlink("/proc/self/ns/net") != before:
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
