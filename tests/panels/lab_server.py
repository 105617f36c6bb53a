"""Starts `workbench lab`, or `serve`, with a home folder of its own."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

CHECKOUT = Path(__file__).parent.parent.parent
ADDRESS = re.compile(r"((http://127\.0\.0\.1:\d+)\S*)\?token=(\w+)\s")


@contextlib.contextmanager
def running_lab(home, *arguments, command="lab"):
    """Waits until the server listens, and gives the address that it printed, as `.url` and `.token`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("JUPYTER", "XDG_"))}
    paths = filter(None, [str(CHECKOUT), env.get("PYTHONPATH")])
    env |= {"HOME": str(home), "PYTHONPATH": os.pathsep.join(paths)}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    line = [sys.executable, "-m", "workbench", command, "--no-browser", f"--port={port}", *arguments]
    log = home / "lab.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            line, cwd=home, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        # Jupyter prints its address first, and binds it only once its event loop runs.
        while not ((found := ADDRESS.search(log.read_text())) and listening_addresses(server.pid)):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield SimpleNamespace(url=found[1], origin=found[2], token=found[3], pid=server.pid)
    finally:
        server.terminate()
        try:
            server.wait(30)
        finally:
            server.kill()


def listening_addresses(pid):
    return [c.laddr.ip for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN]


def survivors(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while (alive := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return [process.cmdline() for process in alive]
