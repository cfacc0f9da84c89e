"""A run that exceeds the available memory or disk is rejected before it starts."""

import re
import shutil
from pathlib import Path

import pytest

from dqn_tf.training import resources

BYTES_PER_UNIT = {"B": 1, "bytes": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def parse_sizes(message):
    matches = re.findall(rf"([\d,.]+) ({'|'.join(BYTES_PER_UNIT)})\b", message)
    return [float(number.replace(",", "")) * BYTES_PER_UNIT[unit] for number, unit in matches]


def set_free_disk_bytes(monkeypatch, byte_count):
    usage = shutil.disk_usage(".")._replace(free=byte_count)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


@pytest.mark.parametrize(
    ("cgroup", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/docker/1", "memory/memory.limit_in_bytes")],
)
def test_memory_limit_includes_cgroup_limit(tmp_path, cgroup, limit_file):
    files = {"proc/self/cgroup": cgroup, "sys/fs/cgroup/memory.max": "max"}
    for name, text in (files | {f"sys/fs/cgroup/{limit_file}": "123456789\n"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert resources.get_memory_limit_bytes(tmp_path) == 123_456_789


@pytest.mark.parametrize("resource", ["memory", "disk"])
def test_oversized_run_error_suggests_a_capacity_that_fits(run_cli, monkeypatch, resource):
    if resource == "memory":
        monkeypatch.setattr(resources, "get_memory_limit_bytes", lambda: 2 * 10**9)
    else:
        set_free_disk_bytes(monkeypatch, 2 * 10**9)
    command = ["train", "ms_pacman", "--preset", "nature-2015"]
    message = run_cli(*command).stderr
    required_bytes, available_bytes = parse_sizes(message)
    assert resource in message
    assert required_bytes > available_bytes == 2e9
    (setting,) = re.findall(r"replay\.capacity=\d+", message)
    assert run_cli(*command, "--dry-run", "--set", setting).exit_code == 0


def test_full_disk_error_has_readable_sizes(run_cli, monkeypatch):
    set_free_disk_bytes(monkeypatch, 50_000)
    result = run_cli("train", "CartPole-v1", "--steps", "1k")
    assert result.exit_code == 2
    required_bytes, available_bytes, *_ = parse_sizes(result.stderr)
    assert required_bytes > available_bytes == 50_000
    assert not list(Path().iterdir())
