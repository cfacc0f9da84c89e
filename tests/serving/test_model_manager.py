import gc
import shutil
import weakref
from pathlib import Path

import pytest

from dqn_tf import InputError
from dqn_tf.policies.backends.checksums import write_checksums
from dqn_tf.serving.model_manager import ModelManager, ModelSpec
from dqn_tf.serving.status import RequestError
from serving_helpers import CARTPOLE_MODEL

pytestmark = pytest.mark.slow

MODEL_BASE = Path("model")


def add_version(version, source=CARTPOLE_MODEL):
    directory = shutil.copytree(source / "1", MODEL_BASE / str(version))
    write_checksums(directory)
    return directory


def zero_weights(directory):
    """Overwrites 4 KB of the largest kernel, which leaves a graph that parses and runs."""
    data = bytearray((directory / "saved_model.pb").read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    (directory / "saved_model.pb").write_bytes(data)


def get_version(manager, **model_spec):
    return manager.get_servable(ModelSpec("model", **model_spec)).version


def test_corrupt_version_is_skipped_and_logged_once_until_repaired(caplog):
    add_version(1)
    manager = ModelManager(MODEL_BASE)
    zero_weights(add_version(2))
    manager.update_versions()
    manager.update_versions()
    assert get_version(manager) == 1
    assert caplog.text.count("Skipping version 2") == 1
    failed, served = manager.get_statuses(ModelSpec("model"))
    assert (failed[:2], served) == ((2, False), (1, True, ""))
    assert "checksum" in failed.error_message

    shutil.copy(MODEL_BASE / "1/saved_model.pb", MODEL_BASE / "2")
    manager.update_versions()
    assert manager.get_statuses(ModelSpec("model")) == [(2, True, ""), (1, False, "")]


def test_version_of_another_environment_is_skipped(pong_model, caplog):
    add_version(1)
    manager = ModelManager(MODEL_BASE)
    add_version(2, pong_model)
    manager.update_versions()
    assert get_version(manager) == 1
    assert "is a model of pong" in caplog.text


def test_start_serves_newest_valid_version_and_reports_others(caplog):
    add_version(1)
    add_version(2)
    zero_weights(add_version(3))
    (MODEL_BASE / "4").mkdir()
    assert list(ModelManager(MODEL_BASE).servables) == [2]
    assert "Skipping version 3" in caplog.text
    assert "Skipping version 4" in caplog.text


def test_start_fails_without_valid_version_or_labelled_version():
    zero_weights(add_version(1))
    with pytest.raises(InputError, match=r"no valid version.*checksum"):
        ModelManager(MODEL_BASE)
    add_version(2)
    for version, message in {1: "checksum", 7: "no such version"}.items():
        with pytest.raises(InputError, match=f"stable={version}.*{message}"):
            ModelManager(MODEL_BASE, labels={"stable": version})


def test_newest_and_labelled_versions_stay_loaded():
    for version in (1, 2, 3):
        add_version(version)
    manager = ModelManager(MODEL_BASE, version_count=2, labels={"stable": 1})
    unloaded_model = weakref.ref(manager.servables[2].model)
    add_version(10)
    manager.update_versions()
    assert [get_version(manager, **x) for x in ({}, {"version": 3}, {"label": "stable"})] == [
        10,
        3,
        1,
    ]
    with pytest.raises(RequestError, match="received 2"):
        get_version(manager, version=2)
    gc.collect()
    assert unloaded_model() is None


def test_removal_rolls_back_but_never_stops_service():
    add_version(1)
    add_version(2)
    manager = ModelManager(MODEL_BASE)
    for path in (MODEL_BASE / "2", MODEL_BASE):
        shutil.rmtree(path)
        manager.update_versions()
        assert get_version(manager) == 1
