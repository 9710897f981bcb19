"""Install a layer of source packages: build_sources.py LISTING PIP_OPTION...

A build that fails is tried again beside the installed packages, such as torch and NumPy, with each line of
fallback-tools.txt as its tools.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PIP = [sys.executable, "-m", "pip", "install"]
TORCH_COMPILE_FAILED = b"Error compiling objects for extension"  # other tools would not help, and a try can take hours


def install(arguments: "list[str]", variables: "dict[str, str]") -> bool:
    done = subprocess.run([*PIP, *arguments], env={**os.environ, **variables}, stderr=subprocess.PIPE, check=False)
    sys.stderr.buffer.write(done.stderr)
    if done.returncode and TORCH_COMPILE_FAILED in done.stderr:
        sys.exit(done.returncode)
    return not done.returncode


def install_with_tools(arguments: "list[str]", tools: "list[str]") -> bool:
    print("Trying again with", *tools, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        has_tools = install(["--quiet", "--target", folder, *tools], {})
        return has_tools and install(["--no-build-isolation", *arguments], {"PYTHONPATH": folder})


def main(listing: str, *options: str) -> None:
    lines = Path(listing).read_text().replace("\\\n", "").splitlines()
    links = [line for line in lines if line.startswith("--")]
    fallbacks = [line.split() for line in Path("fallback-tools.txt").read_text().splitlines()]
    arguments = [*options, "-r", "one-package.txt"]
    for package in (line for line in lines if line not in links):
        Path("one-package.txt").write_text("\n".join([*links, package]))
        if not (install(arguments, {}) or any(install_with_tools(arguments, tools) for tools in fallbacks)):
            sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
