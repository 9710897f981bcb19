import pytest

from envforge.core.errors import Origin


@pytest.mark.parametrize(
    "source",
    [
        "%%capture out\n!pip install a==1",
        "%%bash\nset -e\ncat > x <<END\npip install b\nEND\npip install \\\n a==1",
        'text = """\n!pip install b\n"""\n!pip install a==1',
        "try:\n    import a\nexcept ImportError:\n    %pip install a==1",
        "get_ipython().system('pip install a==1')",
        'subprocess.run(\n    [sys.executable, "-m", "pip",\n     "install", "a==1"],\n    check=True,\n)',
        'version = "1"  # @param\n!pip install a=={version}',
        'version = "1"\nos.system(f"pip install a=={version}")',
        "packages = '-q a==1'\n!pip install $packages",
        "os.environ['VERSION'] = '1'\n!pip install a==$VERSION",
        "%%bash\nexport VERSION=1\npip install a==${VERSION}",
    ],
)
def test_ways_to_install(notebook, texts, rules, source):
    inputs = notebook(source)
    assert (texts(inputs), rules(inputs)) == (["a==1"], [])


@pytest.mark.parametrize(
    "setup",
    ["", "v = detect()", "v = '1'\nv += '.1'", "v = '1'\nif new:\n    v = '2'", "v = '1'\nfor v in found: pass"],
)
def test_an_unknown_version_keeps_the_package(notebook, texts, rules, setup):
    inputs = notebook(setup, "!pip install torch=={v} peft")
    assert (texts(inputs), rules(inputs)) == (["torch", "peft"], ["interpolated-argument"])


def test_this_machines_variables_are_not_the_notebooks(notebook, texts, monkeypatch):
    monkeypatch.setenv("VERSION", "1")
    assert texts(notebook("!pip install a==$VERSION")) == ["a"]


@pytest.mark.parametrize(
    "source",
    [
        "if colab:\n    !pip install a\nelse:\n    !pip install b\n!pip install c",
        "%%bash\nif true; then\n pip install a\nelse\n pip install b\nfi\npip install c",
    ],
)
def test_every_branch_is_read_and_said_to_be(notebook, texts, source):
    inputs = notebook(source)
    assert texts(inputs) == ["a", "b", "c"]
    assert [(each.rule, each.severity) for each in inputs.findings] == [
        ("conditional-install", "info"),
        ("conditional-install", "warning"),
    ]


def test_a_command_built_in_python_is_reported(notebook, rules):
    assert rules(notebook('subprocess.run([sys.executable, "-m", "pip", "install"] + names)')) == ["command-not-read"]


def test_a_file_that_the_notebook_writes_is_read_from_its_cell(save, notebook):
    save("r.txt", "stale")
    inputs = notebook("%%writefile r.txt\n# pins\na==1", "%%writefile -a r.txt\nb", "!pip install -r r.txt")
    assert [(each.text, each.origin) for each in inputs.requirements] == [
        ("a==1", Origin("train.ipynb", 3, 1)),
        ("b", Origin("train.ipynb", 2, 2)),
    ]


def test_cd_lasts_only_as_a_magic(save, notebook, texts):
    save("r.txt", "outer")
    save("repo/r.txt", "inner")
    assert texts(notebook("!cd repo", "!pip install -r r.txt")) == ["outer"]
    assert texts(notebook("%cd repo", "!pip install -r r.txt")) == ["inner"]
