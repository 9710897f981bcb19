"""Let the stand-in's Python download, and take its pip's builds off the network. A .pth file imports this.

pip builds with that same Python, and with a sitecustomize of its own, so ../repositories/offline cannot do it alone.
"""

import os
import runpy
import sys

if folder := os.environ.get("BENCHMARK_OFFLINE"):
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    if "PIP_BUILD_TRACKER" in os.environ and not sys.argv[0].endswith("__pip-runner__.py"):
        runpy.run_path(os.path.join(folder, "sitecustomize.py"))
