import configparser
import re
import signal
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from pgtick.engine.node import SHUTDOWN_STATUS
from pgtick.engine.settings import NodeSettings
from support import require_program, run_pgtick, wait_for
from support.processes import PGTICK, clean_env
from support.servers import run_sql

ROOT = Path(__file__).parents[2]


def build(project, target, folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder]
    subprocess.run(command, cwd=project, check=True, capture_output=True)
    [built] = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The unpacked sdist, the wheel built from that, and the wheel built from the checkout."""
    folder = tmp_path_factory.mktemp("built")
    with tarfile.open(build(ROOT, "sdist", folder / "sdist")) as archive:
        archive.extractall(folder / "unpacked", filter="data")
    [source] = (folder / "unpacked").iterdir()
    return source, build(source, "wheel", folder / "a"), build(ROOT, "wheel", folder / "b")


@pytest.fixture(scope="module")
def installed(built, tmp_path_factory):
    """The command, from the wheel, in an environment that has our libraries but no checkout."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    zipfile.ZipFile(built[1]).extractall(packages)
    # A folder named here is searched, but its own .pth files, which lead to src/, are not read.
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    entry = "[e] = m.entry_points(group='console_scripts', name='pgtick'); e.load()()"
    return [home / "bin/python", "-I", "-c", f"import importlib.metadata as m; {entry}"]


def test_wheel_and_sdist_hold_every_file_of_the_package(built):
    source, from_sdist, from_checkout = built
    files = {
        path.relative_to(ROOT / "src").as_posix()
        for path in (ROOT / "src/pgtick").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert any(name.endswith(".sql") for name in files)
    for wheel in (from_sdist, from_checkout):
        names = zipfile.ZipFile(wheel).namelist()
        assert {name for name in names if ".dist-info/" not in name} == files
    assert (source / "deploy/pgtick.service").exists()
    assert not (source / ".venv").exists()


@pytest.fixture
def start(installed, tmp_path, sandbox):
    def run(*args):
        with (tmp_path / "output").open("wb") as log:
            process = subprocess.Popen(
                [*installed, *args], cwd=tmp_path, env=clean_env(), stdout=log, stderr=log
            )
        sandbox.callback(process.kill)
        return process

    return run


def test_a_node_runs_from_the_wheel(db, start):
    node = start("run", "--dsn", db.dsn)
    db.wait("SELECT to_regclass('cron.job')", timeout=60)
    db.sql("SELECT cron.schedule('100 milliseconds', 'SELECT 1')")
    db.wait("SELECT count(*) FROM cron.job_run_details WHERE status = 'succeeded'")
    node.terminate()
    assert node.wait(60) == 0


def test_the_demo_runs_from_the_wheel(start, tmp_path):
    demo = start("demo")
    output = (tmp_path / "output").read_text
    url = wait_for(lambda: re.search(r"(postgresql://\S+)\n", output()), 60, output)[1]
    wait_for(lambda: run_sql(url, "SELECT FROM pgtick.run WHERE status = 'succeeded'"), 60, output)
    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0


def test_bash_completes_commands_and_flags():
    script = run_pgtick(
        "--show-completion", "bash", env={"_TYPER_COMPLETE_TEST_DISABLE_SHELL_DETECTION": 1}
    ).stdout
    for words, wanted in (("doc", "doctor"), ("apply --dr", "--dry-run")):
        typed = f"COMP_WORDS=(pgtick {words}); COMP_CWORD={len(words.split())}"
        command = f"{script}\n{typed}; _pgtick_completion {PGTICK}; echo ${{COMPREPLY[*]}}"
        assert subprocess.check_output(["bash", "-c", command], text=True).strip() == wanted


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "pgtick.service"
    # It also checks that the program exists.
    text = (ROOT / "deploy/pgtick.service").read_text()
    unit.write_text(text.replace("/opt/pgtick/bin/pgtick", PGTICK))
    command = [require_program("systemd-analyze"), "verify", unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "pgtick.service" not in done.stderr  # an unknown key is only a warning


def test_the_unit_s_command_serves_and_stops_in_time(pg, tmp_path):
    unit = configparser.ConfigParser()
    unit.read(ROOT / "deploy/pgtick.service")
    (tmp_path / "pgtick.toml").write_text(f'dsn = "{pg.dsn}"')
    _, command, *args = unit["Service"]["ExecStart"].replace("/etc/pgtick", str(tmp_path)).split()
    assert command == "run"
    assert pg.node(*args, env={"PGTICK_DSN": None}).stop() == 0
    assert int(unit["Service"]["TimeoutStopSec"]) > NodeSettings().grace
    assert int(unit["Service"]["RestartPreventExitStatus"]) == SHUTDOWN_STATUS
