"""Take every Python but the benchmark's own off the network as it starts, with all that it goes on to run.

uv and envforge download a package's build tools, and then start a Python for its build. That one finds this file on
PYTHONPATH. It must run on old Pythons.
"""

import ctypes
import os
import sys

NEW_NETWORK, NEW_USER = 0x40000000, 0x10000000


def hand_on(event, arguments):
    """envforge leaves PYTHONPATH out of a build's variables, so put this file's back."""
    if event == "subprocess.Popen" and isinstance(arguments[3], dict):
        variables, here = arguments[3], os.path.dirname(__file__)
        variables.update({name: os.environ[name] for name in ("BENCHMARK_PREFIX", "BENCHMARK_NETWORK")})
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [here, variables.get("PYTHONPATH")]))


def leave_network():
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(NEW_NETWORK | (NEW_USER if user else 0)):
        sys.exit("cannot leave the network")
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


if sys.prefix == os.environ["BENCHMARK_PREFIX"]:
    sys.addaudithook(hand_on)
elif os.readlink("/proc/self/ns/net") == os.environ["BENCHMARK_NETWORK"]:  # else it has left, and may share a loopback
    leave_network()
