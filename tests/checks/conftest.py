from pathlib import Path

import pytest

from support.stack import IMAGE, write_freeze


@pytest.fixture
def check(stack, envforge):
    """Check these lines as requirements.txt. With `image`, on a stand-in Colab that also has those packages."""

    def run(lines, *options, target="cpu", image=None):
        if lines is not None:
            Path("requirements.txt").write_text("\n".join(lines) + "\n")
        if image is not None:
            target, options = "colab-gpu", (*options, "--preinstalled", write_freeze({**IMAGE, **image}))
        return envforge("check", "-t", target, "--json", *options)

    return run
