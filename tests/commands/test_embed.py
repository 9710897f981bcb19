import ast
import json
import subprocess
from pathlib import Path

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

from envforge.formats.lock_file import embedded_lock, read_lock
from envforge.formats.notebook import code_cells
from support.index_server import LoopbackIndex
from support.live import HERE, LiveEnvironment
from support.stack import IMAGE, rules_in, versions_in, write_freeze
from support.wheels import make_wheel

NOTEBOOK = Path("lesson.ipynb")
MARK = "# locked by envforge: "
INSTALL = '!pip install -q "requests>2.32.4"'


def write(*sources, path=NOTEBOOK, minor=5, **layout):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# Leçon\n", "`!pip install x`"]}]
    cells += [
        {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": [], "source": source.splitlines(True)}
        for source in sources
    ]
    cells = [cell | {"id": f"c{number}"} if minor >= 5 else cell for number, cell in enumerate(cells)]
    document = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": minor}
    path.write_text(json.dumps(document, ensure_ascii=False, **(layout or {"indent": 1})), encoding="utf-8")


def sources(path=NOTEBOOK):
    return ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]


def edit(old, new):
    assert old in NOTEBOOK.read_text()
    NOTEBOOK.write_text(NOTEBOOK.read_text().replace(old, new))


@pytest.fixture
def colab(stack):
    return ["-t", "colab-gpu", *HERE, "--preinstalled", write_freeze(IMAGE)]


@pytest.fixture
def embed(colab, envforge):
    return lambda *options, path=NOTEBOOK: envforge("lock", path, *colab, "--embed", "--json", *options)


def test_the_cell_comes_first_shows_its_pins_and_installs_them(embed):
    write(INSTALL, "import torch")
    assert versions_in(embed())["requests"] == "2.33.0"
    cell, _, install, code = sources()
    assert (install, code) == (MARK + INSTALL, "import torch")
    assert "requests==2.33.0  # replaces 2.32.4" in cell
    assert len(cell.splitlines()) < 15
    nbformat.validate(nbformat.read(NOTEBOOK, 4))
    assert sorted(path.name for path in Path().iterdir()) == ["image.txt", NOTEBOOK.name]
    Path("cell.py").write_text(cell)
    live = LiveEnvironment(IMAGE)
    assert (live.run("cell.py").returncode, live.versions["requests"]) == (0, "2.33.0")
    assert read_lock(Path("cell.py")).versions == embedded_lock(NOTEBOOK).versions


@pytest.mark.parametrize(
    ("layout", "resave"),
    [
        ({"indent": 1}, lambda data: data + b"\n"),
        ({"indent": 2, "minor": 0}, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")),
        ({"indent": "\t"}, lambda data: data.replace(b"\\n", b"\\r\\n")),
        ({"separators": (",", ":"), "minor": 0}, lambda data: data),
    ],
)
def test_no_other_byte_changes_and_a_second_run_changes_none(embed, layout, resave):
    write(f"import torch\n{INSTALL}\n", **layout)
    before = resave(NOTEBOOK.read_bytes())
    NOTEBOOK.write_bytes(before)
    assert embed().status == 0
    after, written = NOTEBOOK.read_bytes(), NOTEBOOK.stat().st_mtime_ns
    opening = before.index(b"[") + 1
    rest = after.replace(MARK.encode(), b"")
    assert rest.startswith(before[:opening])
    assert rest.endswith(before[opening:])
    assert (b"\r\n" in before) == (b"\n" in after and b"\n" not in after.replace(b"\r\n", b""))
    assert ("id" in json.loads(after)["cells"][0]) == ("minor" not in layout)
    assert (embed().status, embed("--locked").status) == (0, 0)
    assert (NOTEBOOK.read_bytes(), NOTEBOOK.stat().st_mtime_ns) == (after, written)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%%capture\n%pip install -U \\\n  requests", f"%%capture\n{MARK}%pip install -U \\\n  {MARK}requests"),
        ("if True:\n\t!pip install requests", f"if True:\n\tpass  {MARK}!pip install requests"),
        ("!pip install requests | tail -1", f"{MARK}!pip install requests | tail -1"),
        ("!pip uninstall -y numpy; pip install requests", f"{MARK}!pip uninstall -y numpy; pip install requests"),
        ("!mkdir a && pip install requests", "!mkdir a && : locked-by-envforge pip install requests"),
        ("log = !pip install requests", "log = !: locked-by-envforge pip install requests"),
        (
            "%%bash\nif true; then\npip install requests\nfi",
            f"%%bash\nif true; then\n:  {MARK}pip install requests\nfi",
        ),
        (
            "import os\nos.system(\n  'pip install requests'\n)",
            f"import os\n{MARK}os.system(\n  {MARK}'pip install requests'\n{MARK})",
        ),
        ("!apt-get install -y ffmpeg", None),
        ("import sys\nif 'google.colab' not in sys.modules:\n  !pip install requests", None),
    ],
)
def test_only_what_the_cell_does_is_switched_off(embed, before, after):
    write("import torch", before)
    first = embed()
    assert "install-not-locked" not in rules_in(first)
    assert sources()[-1] == (after or before)
    ast.parse(TransformerManager().transform_cell(sources()[-1]))
    if before.startswith("%%bash"):
        subprocess.run(["bash", "-ec", after.partition("\n")[2]], check=True)
    assert [source for _, source in code_cells(NOTEBOOK)] == ["import torch", before]
    assert versions_in(embed("--upgrade")) == versions_in(first)


@pytest.mark.parametrize(
    "line",
    [
        "!pip install requests -r cloned/requirements.txt",
        "!pip install requests {more}",
        "import os; x = 1\nstatus = os.system('pip install requests')",
        "import os\nos.system('mkdir a && pip install requests')",
    ],
)
def test_a_line_that_does_more_stays_with_a_warning(embed, line):
    write("import torch", line)
    (finding,) = (finding for finding in embed().json["findings"] if finding["rule"] == "install-not-locked")
    assert (sources()[-1], finding["cell"]) == (line, 4)


def test_a_commented_line_is_still_the_input(embed, envforge):
    write(INSTALL, "import torch")
    embed()
    edit("requests>2.32.4", "requests==2.32.4")
    checked = envforge("check", NOTEBOOK, "--json")
    assert (checked.status, "lock-out-of-date" in rules_in(checked)) == (1, True)
    assert embed("--locked").status == 1
    assert versions_in(embed())["requests"] == "2.32.4"
    assert versions_in(embed("--add", "peft"))["peft"] == "0.20.0"
    assert sources()[1:] == [
        "# Leçon\n`!pip install x`",
        f'{MARK}!pip install -q "requests==2.32.4" "peft"',
        "import torch",
    ]


def test_a_live_install_line_is_out_of_date(embed):
    write(INSTALL, "import torch")
    embed()
    edit(MARK, "")
    assert embed("--locked").status == 1


def test_check_and_other_locks_follow_the_cell(embed, colab, stack, envforge, monkeypatch):
    write(INSTALL, "import torch")
    embed()
    stack.add("requests", "2.34.0")
    monkeypatch.setenv("ENVFORGE_CACHE_DIR", "new-cache")
    assert versions_in(envforge("check", NOTEBOOK, *colab, "--json"))["requests"] == "2.33.0"
    assert versions_in(envforge("lock", NOTEBOOK, *colab, "--json"))["requests"] == "2.33.0"


def test_it_starts_from_the_notebooks_own_lock_and_keeps_that_in_step(embed, colab, stack, envforge):
    notebook, own = Path("course", NOTEBOOK), Path("requirements.lesson.colab-gpu.txt")
    notebook.parent.mkdir()
    write(INSTALL, "import torch", path=notebook)
    envforge("lock", notebook, *colab, "-o", own)
    stack.add("requests", "2.34.0")
    assert envforge("lock", "requests>2.33", *colab, "--upgrade").status == 0
    first = embed(path=notebook)
    assert (versions_in(first)["requests"], "settings-dropped" in rules_in(first)) == ("2.33.0", False)
    embed("--upgrade", path=notebook)
    assert versions_in(embed(path=notebook))["requests"] == read_lock(own).versions["requests"] == "2.34.0"
    assert read_lock(own).record.files == ("course/lesson.ipynb",)


def test_a_pasted_cell_is_replaced(embed, colab, envforge):
    envforge("lock", "requests==2.32.4", *colab, "-o", "cell.py")
    write(INSTALL, Path("cell.py").read_text(), "import torch")
    assert versions_in(embed())["requests"] == "2.33.0"
    assert sources()[2:] == [MARK + INSTALL, "import torch"]


@pytest.mark.parametrize(
    ("old", "new"), [("requests==2.33.0", "requests==2.32.4"), ("ENVFORGE_PINS", "print(1)\\nENVFORGE_PINS")]
)
def test_an_edited_cell_is_replaced_only_by_force(embed, old, new):
    write(INSTALL, "import torch")
    embed()
    whole = NOTEBOOK.read_bytes()
    edit(old, new)
    edited = NOTEBOOK.read_bytes()
    assert (embed().json["error"]["id"], NOTEBOOK.read_bytes()) == ("would-overwrite", edited)
    assert embed("--force").status == 0
    assert sources() == ["".join(cell["source"]) for cell in json.loads(whole)["cells"]]


def test_a_cell_whose_pins_were_edited_installs_nothing_and_passes_no_check(embed, envforge):
    write(INSTALL, "import torch")
    embed()
    edit("requests==2.33.0", "requests==2.32.3")
    assert (embed("--locked").status, envforge("check", NOTEBOOK).status) == (1, 1)
    Path("cell.py").write_text(sources()[0])
    live = LiveEnvironment(IMAGE)
    done = live.run("cell.py")
    assert (done.returncode, "was edited" in done.stdout, live.versions) == (1, True, IMAGE)


def test_a_damaged_packed_line_is_named_and_can_be_replaced(embed):
    write(INSTALL, "import torch")
    embed()
    edit('b64decode(\\"', 'b64decode(\\"AAAA')
    assert embed().json["error"]["id"] == "damaged-lock"
    assert embed("--force").status == 0


def test_a_refusal_changes_nothing(embed, colab, envforge):
    write("!pip install requests==1", "import torch")
    before = NOTEBOOK.read_bytes()
    assert [embed().status, embed("-o", "x.py").status, embed("--format", "pylock").status] == [1, 2, 2]
    assert envforge("lock", "torch", *colab, "--embed").status == 2
    assert envforge("lock", "torch", *colab, "-o", NOTEBOOK, "--force").status == 2
    assert NOTEBOOK.read_bytes() == before


@pytest.mark.parametrize("source", ["file", "folder", "login", "token", "settings"])
def test_what_a_reader_cannot_fetch_is_left_to_its_own_line(embed, source, monkeypatch):
    name, content = make_wheel("kit", "1.0", requires=["requests>2.32.4"])
    Path("wheels").mkdir()
    Path("wheels", name).write_bytes(content)
    with LoopbackIndex(auth=("me", "secret") if source == "login" else None) as private:
        private.add_file("kit", name, content)
        words = {
            "file": f"wheels/{name}",
            "folder": "kit -f wheels",
            "login": f"kit --extra-index-url {private.url.replace('//', '//me:secret@')}",
            "token": f"'{private.origin}/files/{name}?token=Zx81Qm4Lp09sKd72'",
            "settings": "kit",
        }
        if source == "settings":
            monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.url)
        write(line := f"!pip install {words[source]}", "!pip install peft", "import torch")
        assert "install-not-locked" in rules_in(embed())
        written = NOTEBOOK.read_bytes()
        assert (embed().status, NOTEBOOK.read_bytes()) == (0, written)
        assert sources()[2:4] == [line, f"{MARK}!pip install peft"]
        Path("wheels", name).unlink()
        monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
        Path("cell.py").write_text(sources()[0])
        live = LiveEnvironment(IMAGE)
        live.run("cell.py")
    assert (live.versions["requests"], "kit" in live.versions) == ("2.33.0", False)


def test_a_local_package_that_no_line_names_is_refused(embed):
    name, content = make_wheel("kit", "1.0")
    Path(name).write_bytes(content)
    Path("needs.txt").write_text(f"./{name}")
    write("!pip install -r needs.txt", "import torch")
    assert embed().json["error"]["id"] == "cannot-embed"


def test_a_private_name_is_not_taken_from_the_public_index(embed, stack):
    stack.add("coursekit", "0.1")
    write("!pip install coursekit peft --extra-index-url http://me:{token}@127.0.0.1:9/simple", "import coursekit")
    assert {"coursekit", "peft"} & versions_in(embed()).keys() == {"peft"}


def test_it_finds_the_lock_beside_the_notebook(embed, colab, stack, envforge, monkeypatch):
    notebook = Path("course", NOTEBOOK)
    notebook.parent.mkdir()
    write(INSTALL, "import torch", path=notebook)
    envforge("lock", notebook, *colab, "-o", own := Path("course/requirements.colab-gpu.txt"))
    stack.add("requests", "2.34.0")
    monkeypatch.setenv("ENVFORGE_CACHE_DIR", "new-cache")
    assert versions_in(embed(path=notebook))["requests"] == "2.33.0"
    embed("--upgrade", path=notebook)
    assert (read_lock(own).versions["requests"], read_lock(own).record.files) == ("2.34.0", (NOTEBOOK.name,))
