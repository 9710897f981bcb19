import pytest


@pytest.mark.parametrize(
    "line",
    [
        '!pip install -q -U "a[b]>=1" c > /dev/null 2>&1',
        "! pip3 -q install 'a[b]>=1' c --progress-bar off  # it's quiet",
        '%pip install "a[b]>=1" \\\n    c',
        'pip install "a[b]>=1" c',
        '!{sys.executable} -m pip install "a[b]>=1" c 2>&1 | tail -1',
        '!python3 -mpip install "a[b]>=1" c',
        '!uv pip install --system "a[b]>=1" c',
        '!apt-get update && pip install "a[b]>=1"; sudo -H pip install c',
        '!PIP_CACHE_DIR=/cache/pip timeout 600 pip install "a[b]>=1" c',
        "!bash -c \"pip install 'a[b]>=1' c\"",
        '!pip install "a[b]>=1" c || pip install d',
        '%time !pip install "a[b]>=1" c',
        'log = !pip install "a[b]>=1" c',
    ],
)
def test_spellings_of_one_install(notebook, texts, rules, line):
    inputs = notebook(line)
    assert (texts(inputs), rules(inputs)) == (["a[b]>=1", "c"], [])


@pytest.mark.parametrize("line", ["!echo pip install a", "# !pip install a", "!pip show a", "!pip install --dry-run a"])
def test_what_installs_nothing(notebook, texts, rules, line):
    inputs = notebook(line)
    assert (texts(inputs), rules(inputs)) == ([], ["empty-input"])


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("!cat a.txt | xargs -n 1 pip install", "command-not-read"),
        ("!pip install -r <(grep -v torch a.txt)", "command-not-read"),
        ("!uv pip sync a.txt", "command-not-read"),
        ("!uv add peft", "command-not-read"),
        ("%conda install -y pytorch", "conda-packages"),
        ("!pip install $PACKAGES", "interpolated-argument"),
        ("!git clone https://git.example/a && cd a && pip install -r requirements.txt", "input-not-found"),
    ],
)
def test_what_is_not_read_is_reported(save, notebook, texts, rules, line, rule):
    save("requirements.txt", "another-project")
    inputs = notebook(line)
    assert (texts(inputs), rules(inputs)) == ([], [rule])


def test_an_unquoted_bound_is_a_redirect(notebook, texts):
    inputs = notebook("!pip install tokenizers>=0.11 peft")
    assert texts(inputs) == ["tokenizers", "peft"]
    assert [(each.rule, each.fix) for each in inputs.findings] == [("shell-redirect", 'quote it: "tokenizers>=0.11"')]


def test_commands_apply_in_order(notebook):
    inputs = notebook("!pip install a b", "!yes | pip uninstall a torch", "!pip install --no-deps torch")
    found = [(each.name, each.step, each.upgrade, each.no_deps) for each in inputs.requirements]
    assert found == [("b", 1, False, False), ("torch", 2, True, True)]
    assert [each.name for each in inputs.uninstalls] == ["a"]


@pytest.mark.parametrize(
    "source",
    [
        "!pip install torch -i https://x.example",
        "!PIP_INDEX_URL=https://x.example pip install torch",
        "%env PIP_INDEX_URL=https://x.example\n!pip install torch",
    ],
)
def test_an_index_replaces_the_default_only_if_every_command_has_it(notebook, source):
    assert notebook(source).index_url == "https://x.example"
    mixed = notebook("!pip install peft", source)
    assert (mixed.index_url, mixed.extra_index_urls) == (None, ["https://x.example"])


def test_a_flag_is_not_taken_for_a_longer_option_with_a_value(read):
    inputs = read("pip install --no-build-isolation flash-attn ninja --no-build-isolation\n")
    assert [requirement.name for requirement in inputs.requirements] == ["flash-attn", "ninja"]


def test_each_commands_index_is_recorded(notebook):
    inputs = notebook("!pip install torch -i https://example.org/cpu", "!pip install peft")
    assert (inputs.index_url, inputs.command_index_urls) == (None, ["https://example.org/cpu"])
