import re
import sys
import tempfile
from pathlib import Path

import pytest

from ray_helpers import (
    ProcessManager,
    wait_until,
)


@pytest.fixture
def processes():
    # Not `tmp_path`, which is too long for the paths of Ray's Unix sockets.
    with tempfile.TemporaryDirectory() as directory:
        manager = ProcessManager(Path(directory))
        yield manager
        manager.kill_all()


@pytest.fixture
def cluster(processes):
    """Returns the address of a head node without CPUs, and the PIDs of two one-core workers."""
    script = """
import signal
from ray.cluster_utils import Cluster
options = dict(object_store_memory=80_000_000, node_ip_address="127.0.0.1")
head_options = dict(num_cpus=0, include_dashboard=False, **options)
cluster = Cluster(initialize_head=True, head_node_args=head_options)
workers = [cluster.add_node(num_cpus=1, **options) for _ in range(2)]
pids = [node.all_processes["raylet"][0].process.pid for node in workers]
print("ready", cluster.address, *pids, flush=True)
signal.pause()
"""
    child = processes.start([sys.executable, "-c", script])
    match = wait_until(lambda: re.search("(?m)^ready (.*)\n", child.read_stdout()), child)
    address, *raylet_pids = match[1].split()
    return address, list(map(int, raylet_pids))
