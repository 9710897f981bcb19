import os
import sys

import pytest

# It answers as nvidia-smi does: one unknown field spoils a query, and a lost card ends it.
NVIDIA_SMI = """\
import sys
cards, refused, lost, banner = {settings!r}
option, _, fields = (sys.argv[1:] or [""])[0].partition("=")
fields = fields.split(",")
if not option:
    print(banner)
elif option == "-L":
    print(*(f"GPU {{c['index']}}: {{c['name']}} (UUID: {{c['uuid']}})" for c in cards), lost, sep="\\n")
elif lost:
    print(lost)
    sys.exit(15)
elif unknown := [name for name in [option, *fields] if name in refused]:
    print(f'Field "{{unknown[0]}}" is not a valid field to query.')
    sys.exit(2)
else:
    for card in cards:
        print(", ".join(card.get(name.replace("gpu_uuid", "uuid"), "[N/A]") for name in fields))
"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Put a stand-in on PATH. Each card is its readings, and None is a card that is lost."""

    def install(
        *readings, refused=(), banner="| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: 12.4 |"
    ):
        cards = [
            {"index": str(index), "uuid": f"GPU-{index}abc", "name": "Tesla T4", **card}
            for index, card in enumerate(readings)
            if card is not None
        ]
        lost = "Unable to determine the device handle for GPU0000:07:00.0: Unknown Error" if None in readings else ""
        tool = tmp_path / "tools/nvidia-smi"
        tool.parent.mkdir(exist_ok=True)
        tool.write_text(f"#!{sys.executable} -S\n" + NVIDIA_SMI.format(settings=(cards, refused, lost, banner)))
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", str(tool.parent), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install
