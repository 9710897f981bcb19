"""The repository has its own data. A mirror may lack the raw tweets, which only label a report, so use the clean."""

import shutil
from pathlib import Path

raw = Path("data/corpus/twitter_asian_prejudice_sentences.txt")
if not raw.exists():
    shutil.copy(raw.with_name(f"{raw.stem}_clean.txt"), raw)
