"""Edit a lock as people and merges do. Each edit gives the same result, or a message that names its cause."""

import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from envforge.formats.lock_file import read_lock
from support.stack import versions_in

LOCK = Path("requirements.gcp-vm.txt")
ASKED = ["-t", "gcp-vm", "--gpu", "A100", "requirements.in", "--quick"]
SEED, ROUNDS = 15, 8


def pick(lines, pattern, chance):
    return chance.choice([number for number, line in enumerate(lines) if re.match(pattern, line)])


def lose_a_line(lines, chance):
    del lines[pick(lines, r".", chance)]
    return "damaged-lock|invalid-target|lock-out-of-date"


def lose_a_package(lines, chance):
    start = pick(lines, r"(alpha|beta|filelock)==", chance)
    name = lines.pop(start).partition("==")[0]
    while start < len(lines) and lines[start].startswith(" "):
        del lines[start]
    return f"missing-pin.*{name}"


def change_a_pin(lines, chance):
    number = pick(lines, r"(alpha|beta)==", chance)
    name = lines[number].partition("==")[0]
    lines[number] = f"{name}=={chance.choice(['1.0', '7.0'])} \\"
    return f"(hash-changed|lock-out-of-date).*{name}"


def change_a_hash(lines, chance):
    number = pick(lines, r" +--hash", chance)
    lines[number] = re.sub(r"(?<=:)\w{8}", f"{chance.getrandbits(32):08x}", lines[number])
    return "hash-changed"


def repeat_a_pin(lines, chance):
    start = pick(lines, r"[a-z-]+==", chance)
    lines[start:start] = lines[start : start + 2]
    return "damaged-lock.*twice"


def leave_a_conflict(lines, chance):
    lines.insert(chance.randrange(len(lines)), chance.choice(["<<<<<<< HEAD", "=======", ">>>>>>> main"]))
    return "damaged-lock.*merge conflict"


def add_a_comment(lines, chance):
    number = chance.choice([0, pick(lines, r"# \w+ =", chance), chance.randrange(len(lines))])
    lines.insert(number, chance.choice(["# Copyright us", "", "    # built by hand, see the wiki", "# a = b"]))
    return "damaged-lock.*belongs to no pin" if number and lines[number - 1].endswith("\\") else None


def use_crlf(lines, chance):
    lines[:] = [f"{line}\r" for line in lines]
    lines[0] = chance.choice(["", "\ufeff"]) + lines[0]


EDITS = [
    lose_a_line,
    lose_a_package,
    change_a_pin,
    change_a_hash,
    repeat_a_pin,
    leave_a_conflict,
    add_a_comment,
    use_crlf,
]


def meaning():
    """What would be installed, where, and for which inputs."""
    lock = read_lock(LOCK)
    return replace(lock, record=None, packages=tuple(replace(each, via=(), replaces=None) for each in lock.packages))


def complaints(outcome):
    errors = [(each["rule"], each["message"]) for each in outcome.json["findings"] if each["severity"] == "error"]
    errors += [(error["id"], error["message"]) for error in [outcome.json.get("error")] if error]
    return "\n".join(map(" ".join, errors))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_nothing_or_is_named(edit, stack, envforge):
    for version in ("1.0", "2.0"):
        stack.add("alpha", version, requires=["beta"])
        stack.add("beta", version)
    Path("requirements.in").write_text("alpha\n")
    pins = versions_in(envforge("lock", *ASKED, "--json"))
    whole, meant = LOCK.read_text(), meaning()
    for number in range(ROUNDS * 3 if edit is lose_a_line else ROUNDS):
        lines = whole.splitlines()
        cause = edit(lines, random.Random(f"{SEED} {edit.__name__} {number}"))
        LOCK.write_bytes("\n".join([*lines, ""]).encode())
        command = ["check", LOCK, "--quick"] if edit is lose_a_package else ["lock", *ASKED, "--locked"]
        outcome = envforge(*command, "--json")
        # A lost line may have been a remark, or have stated a default.
        if cause is None or (edit is lose_a_line and outcome.status == 0):
            assert meaning() == meant, lines
            assert (versions_in(outcome), outcome.json["target"]) == (pins, "gcp-vm"), lines
        else:
            assert outcome.status in (1, 2), set(whole.splitlines()) - set(lines)
            assert re.search(cause, complaints(outcome)), (complaints(outcome), lines)
