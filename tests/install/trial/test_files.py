"""A trial leaves the user's files as they were, with an overlay and without one."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.install.command import Command
from envforge.install.trial import links, seatbelt
from envforge.install.trial.guard import Guard
from support.fake_stack import eventually, is_running
from support.file_scripts import make_files, make_script, snapshot
from support.trials import choose_view

pytestmark = pytest.mark.usefixtures("temporary")


@pytest.fixture
def top(tmp_path, monkeypatch):
    monkeypatch.chdir(make_files(tmp_path / "top"))
    return tmp_path / "top"


@pytest.fixture
def trial(venv, top):
    """Runs a command as a trial, and checks that nothing has changed."""

    def run(*words):
        before = snapshot(top)
        try:
            return Command(words, trial=True).run(venv)
        finally:
            assert snapshot(top) == before

    return run


@pytest.mark.parametrize("seed", range(4))
def test_a_random_script_changes_nothing_and_sees_what_it_would_have(trial, venv, top, view, seed):
    for file in top.glob("*.kept"):  # what a second name of a changed file holds is not defined
        file.unlink()
    Path("train.py").write_text(make_script(seed, top, absolute_in_a_shell=view == "overlay"))
    attempt = trial("sh", "-c", "python train.py 2> /dev/null")
    real = subprocess.run([venv / "bin/python", "train.py"], capture_output=True, text=True, check=True)
    assert (attempt.status, attempt.output) == (0, real.stdout)


@pytest.mark.parametrize("seed", range(4, 8))
def test_a_random_script_changes_nothing_by_any_path_or_link(trial, top, view, seed):
    Path("train.py").write_text(make_script(seed, top, absolute_in_a_shell=True))
    attempt = trial("python", "train.py")
    assert attempt.ok or (view == "links" and Path(attempt.blocked).is_relative_to(top))


@pytest.mark.parametrize(
    "line", ["echo new > {}", "rm {}", "mv {} stolen", "ln {} alias", "ln -s {} alias; echo >> alias", "touch {}"]
)
def test_without_an_overlay_it_stops_before_a_shell_changes_a_file_by_its_absolute_path(trial, top, monkeypatch, line):
    choose_view("links", monkeypatch)
    file = top / "project/large.pt"
    attempt = trial("sh", "-c", f"{line.format(file)}; echo went on")
    assert (attempt.ok, attempt.blocked, attempt.output) == (False, str(file), "")


def test_a_shell_may_make_new_files_by_their_absolute_paths(trial, top, view):
    log = top / "elsewhere/logs/today/log.txt"
    line = (
        f"mkdir -p {log.parent} && echo one > {log} && echo two >> {log} && python -c 'print(open(\"{log}\").read())'"
    )
    assert trial("sh", "-c", line).output == "one\ntwo\n\n"


def test_python_is_protected_after_a_shell_enters_the_real_folder(trial, top, view):
    code = "open('large.pt', 'w').write('new'); print(open('large.pt').read())"
    assert trial("sh", "-c", f'cd {top}/project && python -c "{code}"').output == "new\n"


def test_a_database_is_written_by_native_code(trial, top, view):
    file = top / "elsewhere/runs.db"
    file.touch()
    code = f"""import sqlite3
sqlite3.connect({str(file)!r}, isolation_level=None).execute("create table runs(loss)")
print(sqlite3.connect({str(file)!r}).execute("select name from sqlite_master").fetchall())"""
    assert trial("python", "-c", code).output == "[('runs',)]\n"


def test_tracebacks_show_the_users_paths(trial, top, view):
    Path("helper.py").write_text("open('absent/file')")
    Path("train.py").write_text("import helper")
    output = trial("python", "train.py").output
    assert f'File "{top}/project/helper.py", line 1' in output
    assert "No such file or directory: 'absent/file'" in output


def test_caches_and_new_temporary_files_are_shared(trial, top, view, temporary, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("TORCH_HOME", str(top))  # too broad to be a cache
    code = "import sys\nfor name in sys.argv[1:]: open(name, 'w').write('trial')"
    files = [tmp_path / "hub/model", temporary / "new.txt", temporary / "earlier.txt"]
    assert trial("python", "-c", code, *map(str, files), "small.txt").ok
    assert [file.read_text() for file in files] == ["trial", "trial", "mine"]
    assert sorted(os.listdir(temporary)) == ["earlier.txt", "new.txt"]


def test_results_beside_a_cache_are_protected(trial, top, view, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(top / "elsewhere"))
    assert trial("python", "-c", "import shutil; shutil.rmtree('../elsewhere/old')").ok


def test_a_cache_that_is_in_use_is_shared_while_the_trial_runs(venv, top, view, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(top))
    (top / "hub").mkdir()
    (top / "hub/refs").write_text("old")
    assert Command(("sh", "-c", f"echo -n new > {top}/hub/refs"), trial=True).run(venv).ok
    assert (top / "hub/refs").read_text() == "new"


def test_shared_memory_works_and_what_it_held_is_protected(trial, view, temporary):
    (temporary / "earlier.txt").unlink()
    code = "import multiprocessing, pathlib, sys; multiprocessing.Lock(); pathlib.Path(sys.argv[1]).write_text('new')"
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        assert (trial("python", "-c", code, file.name).ok, file.read()) == (True, b"")


def test_native_programs_may_use_nameless_files_and_their_own_output(trial, view):
    code = "import ctypes; assert ctypes.CDLL(None).tmpfile()"
    assert trial("sh", "-c", f"python -c '{code}' && echo out > /dev/stdout").output == "out\n"


def test_the_venv_keeps_only_its_bytecode(trial, venv, view, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (torch,) = venv.glob("lib/*/site-packages/torch")
    shutil.rmtree(torch / "__pycache__", ignore_errors=True)
    assert trial("python", "-c", "import os, torch; os.remove(torch.__file__)").ok
    assert ((torch / "__init__.py").exists(), (torch / "__pycache__").exists()) == (True, True)


def test_a_killed_trial_changes_nothing_and_the_next_one_clears_its_scratch(trial, venv, top, view, temporary):
    code = (
        "import os, time; os.remove('large.pt'); open('small.txt', 'w'); print(os.getpid(), flush=True); time.sleep(99)"
    )
    driver = "import sys, pathlib; from envforge.install.command import Command\n"
    driver += "Command(('python', '-c', sys.argv[1]), trial=True).run(pathlib.Path(sys.argv[2]))"
    before = snapshot(top)
    with subprocess.Popen([sys.executable, "-c", driver, code, venv], stdout=subprocess.PIPE) as envforge:
        script = int(envforge.stdout.readline())
        envforge.kill()
    eventually(lambda: not is_running(script))
    assert (snapshot(top), len(os.listdir(temporary))) == (before, 2)
    assert trial("true").ok
    assert os.listdir(temporary) == ["earlier.txt"]


def test_a_project_with_too_many_entries_runs_in_its_real_folder(trial, monkeypatch):
    choose_view("links", monkeypatch)
    monkeypatch.setattr(links, "LARGE_PROJECT", 2)
    code = "import os; os.rename('large.pt', 'moved.pt'); print(os.path.exists('large.pt'), os.path.exists('moved.pt'))"
    assert trial("python", "-c", code).output == "False True\n"


@pytest.mark.parametrize("ending", ["", "os.chdir('old'); os.system('ls ..')", "os.rename('../project', '../moved')"])
def test_a_project_with_too_many_entries_is_linked_only_as_far_as_it_is_written(trial, venv, monkeypatch, ending):
    choose_view("links", monkeypatch)
    monkeypatch.setattr(links, "LARGE_PROJECT", 2)
    name = "moved" if "moved" in ending else "project"
    Path("train.py").write_text(f"""import os, shutil, sys
os.remove("small.txt"); open("large.pt", "a").write("!"); open("old/new.txt", "w"); open("new.txt", "w")
os.rename("many", "few"); os.mkdir("many"); shutil.rmtree("many")
print(sorted(os.listdir()), sorted(os.listdir(os.open(".", 0))), os.path.exists("small.txt"), flush=True)
print(os.path.getsize("large.pt"), sorted(os.listdir("old")), len(os.listdir("few")), flush=True)
{ending}
print(sorted(os.listdir("{Path.cwd().parent}/{name}")))
""")
    attempt = trial("python", "train.py")
    real = subprocess.run([venv / "bin/python", "train.py"], capture_output=True, text=True, check=True)
    assert (attempt.status, attempt.output) == (0, real.stdout)


@pytest.mark.parametrize("seed", range(8, 10))
def test_a_random_script_changes_nothing_in_a_project_with_too_many_entries(trial, top, monkeypatch, seed):
    choose_view("links", monkeypatch)
    monkeypatch.setattr(links, "LARGE_PROJECT", 2)
    Path("train.py").write_text(make_script(seed, top, absolute_in_a_shell=True))
    attempt = trial("python", "train.py")
    assert attempt.ok or Path(attempt.blocked).is_relative_to(top)


def test_many_processes_may_write_to_one_linked_folder(trial, view):
    code = "import sys; open('many/7.jpg', 'a').write('!'); open('many/' + sys.argv[1], 'x')"
    line = f'for n in a b c d; do python -c "{code}" $n & echo -n ! >> many/7.jpg & done; wait; cat many/7.jpg many/?'
    assert trial("sh", "-c", line).output == "pixels!!!!!!!!"


def test_the_overlay_works_in_a_user_namespace(venv, top, monkeypatch):
    choose_view("overlay", monkeypatch)
    driver = "import sys, pathlib; from envforge.install.command import Command\n"
    driver += "sys.exit(Command(('sh', '-c', sys.argv[1]), trial=True).run(pathlib.Path(sys.argv[2])).status)"
    line = f'rm {top}/project/large.pt && python -c \'import os; os.rename("old", "new")\' && cat new/inner.txt'
    unprivileged = ["unshare", "--map-user=1000", "--map-group=1000"]
    before = snapshot(top)
    ended = subprocess.run([*unprivileged, sys.executable, "-c", driver, line, venv], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr, snapshot(top)) == (0, "inner", "", before)


def test_a_python_that_a_service_starts_outside_the_overlay_is_stopped(trial, venv, top, tmp_path, monkeypatch):
    choose_view("overlay", monkeypatch)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "shared"))
    (tmp_path / "shared").mkdir()
    os.mkfifo(requests := tmp_path / "shared/requests")
    job = f'ENVFORGE_TRIAL=$(cat {requests}) {venv}/bin/python -c \'open("small.txt", "w")\''
    with subprocess.Popen(["sh", "-c", job]), pytest.raises(InputError, match="a service started"):
        trial("sh", "-c", f"echo $ENVFORGE_TRIAL > {requests}; sleep 99")


@pytest.fixture
def _unguarded(monkeypatch):
    monkeypatch.setenv("ENVFORGE_OVERLAY", "off")
    monkeypatch.setattr(Guard, "works", lambda: False)
    monkeypatch.setattr(seatbelt, "PROGRAM", "/absent")


@pytest.mark.usefixtures("_unguarded")
def test_with_no_help_from_the_system_python_is_still_redirected(trial, top):
    code = f"import shutil, torch; torch.save(1, 'large.pt'); shutil.rmtree({str(top / 'elsewhere')!r})"
    assert trial("python", "-c", code).ok


@pytest.mark.usefixtures("_unguarded")
@pytest.mark.parametrize(
    "words",
    [
        ("sh", "-c", "echo > large.pt"),
        ("python", "-c", "import os; os.system('echo > large.pt')"),
        ("python", "-c", "import subprocess; subprocess.run(['cp', 'small.txt', 'large.pt'])"),
    ],
)
def test_with_no_help_from_the_system_it_stops_before_a_shell(trial, words):
    with pytest.raises(InputError) as refusal:
        trial(*words)
    assert refusal.value.id == "unguarded-program"


@pytest.mark.usefixtures("_unguarded")
def test_on_a_mac_the_command_runs_under_a_profile(trial, temporary, tmp_path, monkeypatch):
    program = tmp_path / "sandbox-exec"
    program.write_text('#!/bin/sh\ncat "$2"; shift 2; exec "$@"\n')
    program.chmod(0o755)
    monkeypatch.setattr(seatbelt, "PROGRAM", str(program))
    rules = trial("sh", "-c", "true").output.splitlines()
    order = ["(deny file-write*)", f'(allow file-write* (subpath "{temporary}"))']
    order += [f'(deny file-write* (subpath "{temporary}/earlier.txt"))', '(allow file-write* (subpath "/proc"))']
    assert [rule for rule in rules if rule in order] == order
