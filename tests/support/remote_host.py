"""Run a trial beside a "remote" server, in a network namespace of its own.

There the loopback device has 192.0.2.1/24. So it answers for 192.0.2.2 too, which is no address of the machine's.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.install.command import Command
from envforge.install.trial.guard import Guard
from support.recording_server import serve

OWN, REMOTE, PORT = "192.0.2.1", "192.0.2.2", 8000
_SET_UP = f'ip link set lo up && ip address add {OWN}/24 dev lo && exec "$@"'
_NAMESPACE = ("unshare", "--net", "--map-root-user", "sh", "-c", _SET_UP, "sh")


def trial_beside_a_server(venv, *words, **variables):
    """Return the trial's `output`, its `refusal` or None, and the requests that the server `received`."""
    if not Guard.works() or subprocess.call(["env", *_NAMESPACE, "true"], stderr=subprocess.DEVNULL):
        pytest.skip("needs seccomp's notifications and a network namespace")
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    variables = {**kept, "PYTHONPATH": str(Path(__file__).parents[1]), **variables}
    command = [*_NAMESPACE, sys.executable, "-m", __name__, venv, *words]
    return json.loads(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    _, received = serve(lambda path, body: b"data", ("", PORT))
    output, refusal = "", None
    try:
        output = Command(tuple(sys.argv[2:]), trial=True, to_stderr=True).run(Path(sys.argv[1]), seconds=120).output
    except InputError as error:
        refusal = f"{error.id}: {error}"
    print(json.dumps({"output": output, "refusal": refusal, "received": [line for line, _ in received]}))
