DIGEST = "a" * 64
LOCK = f"""lock-version = "1.0"
created-by = "test"
extras = ["train"]
[[packages]]
name = "torch"
version = "2.8.0"
wheels = [{{url = "https://x.example/torch-2.8.0-py3-none-any.whl", hashes = {{sha256 = "{DIGEST}"}}}}]
[[packages]]
name = "peft"
marker = "'train' in extras"
vcs = {{type = "git", url = "https://git.example/peft", commit-id = "abc123"}}
"""


def test_pins_hashes_and_lines(read):
    (requirement,) = read(LOCK, "pylock.toml").requirements
    assert (requirement.text, requirement.hashes, requirement.origin.line) == ("torch==2.8.0", (f"sha256:{DIGEST}",), 5)


def test_an_extra_selects_packages(read):
    requirement = read(LOCK, "pylock.toml", extras=["train"]).requirements[1]
    assert (requirement.url, requirement.marker) == ("git+https://git.example/peft@abc123", None)


def test_an_invalid_entry_has_its_line(refusal):
    error = refusal(LOCK.replace('name = "peft"', ""), "pylock.toml")
    assert (error.id, error.origin.line) == ("invalid-pylock", 8)
