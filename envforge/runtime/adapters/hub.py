"""Names that huggingface-hub removed."""

from __future__ import annotations

from pathlib import Path

import huggingface_hub


class HfFolder:
    """The stored login."""

    get_token = staticmethod(huggingface_hub.get_token)

    @staticmethod
    def save_token(token: str) -> None:
        path = Path(huggingface_hub.constants.HF_TOKEN_PATH)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(token, encoding="utf-8")
