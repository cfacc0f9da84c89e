"""Runs commands that start Ray, which may use only the loopback interface."""

import ipaddress
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

TIMEOUT_SECONDS = 300
MULTI_NODE_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
# Independent of the package's own values, so that a regression there reaches no other host.
ISOLATION_VARIABLES = {
    MULTI_NODE_VARIABLE: "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "http_proxy": "http://",
    "https_proxy": "http://",
    "no_proxy": "",
    "NO_PROXY": "",
}


class ProcessManager:
    """Starts each command in a new session, which also contains the daemons that it starts."""

    def __init__(self, directory):
        self.directory = directory
        self._children = []
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_AUTH", "RAY_ADDRESS"))
        }
        self.variables = inherited | ISOLATION_VARIABLES
        self.variables |= {"HOME": str(directory), "RAY_TMPDIR": str(directory)}

    def start(self, command, **variables):
        """Output goes to files, because daemons would keep a pipe open."""
        stem = self.directory / str(len(self._children))
        stdout_path, stderr_path = stem.with_suffix(".out"), stem.with_suffix(".err")
        with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=self.variables | {name: str(value) for name, value in variables.items()},
                start_new_session=True,
            )
        child.read_stdout, child.read_stderr = stdout_path.read_text, stderr_path.read_text
        self._children.append(child)
        return child

    def list_processes(self):
        session_ids, processes = {child.pid for child in self._children}, []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) in session_ids and process.status() != "zombie":
                    processes.append(process)
        return processes

    def assert_listening_only_on_loopback(self):
        addresses = set()
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                connections = process.net_connections()
                addresses |= {item.laddr.ip for item in connections if item.status == "LISTEN"}
        assert addresses
        assert all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses

    def kill_all(self):
        while processes := self.list_processes():
            kill_processes(processes)
            time.sleep(0.05)
        for child in self._children:
            child.wait()


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def wait_until(condition, child=None):
    """Returns the first true result of `condition`. Fails if `child` exits before then."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert child is None or child.poll() is None, child.read_stderr()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def find_active_runs(pid):
    """Returns the descendants of `pid` that are training, by run directory."""
    runs = {}
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            paths = [Path(file.path) for file in process.open_files()]
            runs |= {path.parent: process for path in paths if path.name == "metrics.jsonl"}
    return runs
