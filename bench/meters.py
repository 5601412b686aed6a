"""Time, processor time and memory."""

import os
import platform
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from bench.ledger import require
from pgtick.cli.server import find_binaries
from support import PGTICK, clean_env


def describe_machine():
    postgres = subprocess.check_output([find_binaries() / "postgres", "--version"], text=True)
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "load_at_start": round(os.getloadavg()[0], 1),
        "postgresql": postgres.split()[2],
        "python": platform.python_version(),
    }


def timed(action, *args):
    began = time.perf_counter()
    action(*args)
    return time.perf_counter() - began


def megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


def cpu_seconds(pid, with_ended_children=False):
    times = psutil.Process(pid).cpu_times()
    return sum(times[:4] if with_ended_children else times[:2])


def percent_of_a_core(pids, wait):
    """What these processes use together while `wait()` runs."""
    before = sum(map(cpu_seconds, pids))
    seconds = timed(wait)
    return 100 * (sum(map(cpu_seconds, pids)) - before) / seconds


def node_processes(db, node):
    """A node and its backends."""
    backends = db.admin.sql(
        "SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'pgtick node%'"
    )
    require(backends, "the node has no backends")
    return [node.pid, *(pid for (pid,) in backends)]


@contextmanager
def sampling(read, every):
    """Gives a list to which a thread adds `read()`, from the start of the block to its end."""
    samples, errors, done = [read()], [], threading.Event()

    def sample():
        try:
            while not done.wait(every):
                samples.append(read())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
    if errors:
        raise errors[0]


def run_command(db, *args):
    """Run `pgtick` to its end. Gives its seconds and its peak megabytes."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            [PGTICK, *map(str, args)],
            env=clean_env({"PGTICK_DSN": db.dsn}),
            cwd=db.sandbox.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

        def memory():
            with suppress(psutil.NoSuchProcess):
                return megabytes(process.pid)
            return 0

        with sampling(memory, 0.05) as sizes:
            process.wait()
        seconds = time.perf_counter() - began
        output.seek(0)
        require(process.returncode == 0, f"pgtick {args[0]} failed: {output.read()[-300:]}")
    return seconds, max(sizes)
