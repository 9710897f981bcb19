"""Does this interpreter's PyTorch stack train? This is the `__main__.py` of the probe's zip file."""

import os
import sys

if sys.platform == "win32":
    sys.exit("The probe does not run on Windows. Run it under WSL.")

# A stray random.py or datasets.py beside the probe must not be imported, even if PYTHONPATH names that folder.
beside = os.path.dirname(os.path.realpath(os.path.dirname(__file__)))
sys.path[:] = [path for path in sys.path if os.path.realpath(path) != beside]

from envforge_runtime.probe.command import start  # noqa: E402

sys.exit(start(sys.argv[1:]))
