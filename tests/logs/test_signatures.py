import re
from typing import get_args

from envforge.logs.reading import plain
from envforge.logs.signatures import Strength, phrase_index, signatures, words_of


def test_form():
    assert len({each.id for each in signatures()}) == len(signatures())
    for each in signatures():
        assert each.kind in ("environment", "hardware", "user-code")
        assert each.strength in get_args(Strength)
        assert each.match or each.through or each.stall or each.misspelling


def test_every_phrase_finds_its_own_text():
    for each in signatures():
        for phrase in each.match:
            line = plain(re.sub(r"\{\w+\}", "7", phrase).replace("...", "-"))
            assert each in [owner for owner, _ in phrase_index().search(line, words_of(line))], phrase
