import json
import os
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import dqn_tf
from deployment_helpers import disable_subprocesses
from dqn_tf.deploy import convert
from dqn_tf.deploy.sampling import ObservationSampler


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quantize", "megabytes", "min_agreement"),
    [("none", 2.1, 0.999), ("float16", 1.1, 0.98), ("dynamic", 0.6, 0.7), ("int8", 0.9, 0.7)],
)
def test_quantized_model_wins_pong(run_cli, pong_model, quantize, megabytes, min_agreement):
    options = ["--out", "a.tflite", "--quantize", quantize, "--episodes", 1, "--allow-worse"]
    result = json.loads(run_cli("convert", pong_model, *options, "--json").stdout)
    assert result["bytes"] == Path("a.tflite").stat().st_size
    assert result["bytes"] / 1e6 == pytest.approx(megabytes, abs=0.1)
    assert result["action_agreement"] >= min_agreement
    assert min(result["score"], result["float_score"]) > 10
    assert dqn_tf.info("a.tflite").origin["conversion"]["score"] == result["score"]

    with zipfile.ZipFile("a.tflite") as archive:
        assert archive.read("actions.txt").split()[:3] == [b"NOOP", b"FIRE", b"RIGHT"]

    # As a deployment runs it, without this package.
    runner = Interpreter("a.tflite").get_signature_runner()
    observations = np.random.default_rng(0).integers(256, size=(3, 84, 84, 4), dtype=np.uint8)
    outputs = runner(observation=observations)
    assert (outputs["action"].dtype, outputs["q_values"].shape) == (np.int32, (3, 6))
    expected_actions = dqn_tf.load_policy("a.tflite").act(observations)
    np.testing.assert_array_equal(outputs["action"], expected_actions)


@pytest.mark.slow
def test_integer_model_is_calibrated_on_other_episodes(cartpole_model, monkeypatch):
    seeds, evaluate_policy = [], convert.evaluate_policy

    def record_seed(policy, **options):
        seeds.append(options["seed"])
        return evaluate_policy(policy, **options)

    monkeypatch.setattr(convert, "evaluate_policy", record_seed)
    with disable_subprocesses():
        result = dqn_tf.convert(cartpole_model, out="a.tflite", quantize="integer", episodes=5)
    float_seed, calibration_seed, converted_seed = seeds
    assert float_seed == converted_seed != calibration_seed
    assert result.action_agreement > 0.7
    assert result.min_runtime_version == "2.22.0"
    assert Interpreter("a.tflite").get_input_details()[0]["dtype"] == np.int16
    observations = np.float32([[0, 0, 0.01, 0], [0.02, 0.1, -0.01, -0.1]])
    actual, expected = (
        dqn_tf.load_policy(path).q_values(observations) for path in ("a.tflite", cartpole_model)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.05)


def test_sampler_prefers_recurring_observations():
    sampler = ObservationSampler(lambda batch: -batch, capacity=200)
    for step in range(100):
        # Twenty episodes follow one trajectory, and ten follow their own.
        batch = np.float32([[step, episode] for episode in [0] * 20 + [*range(1, 11)]])
        np.testing.assert_array_equal(sampler(batch), -batch)
    observations, is_recurring = sampler.get_sample()
    assert len(np.unique(observations, axis=0)) == len(observations) == 200
    np.testing.assert_array_equal(is_recurring, observations[:, 1] == 0)
    assert is_recurring.sum() > 80


@pytest.mark.slow
def test_convert_prints_no_native_logs(start_cli_process, cartpole_run):
    # Converting a run exports it, runs the SavedModel, and runs the .tflite model.
    process = start_cli_process("convert", cartpole_run, "--out", "a.tflite", "--episodes", 1)
    _, stderr = process.communicate()
    assert process.returncode == 0
    first_words = [line.split()[:2] for line in stderr.splitlines()]
    assert first_words == [["Evaluating", "the"], ["Its", "score"], ["Evaluating", "the"]]


@pytest.mark.slow
def test_model_with_score_regression_is_not_written(run_cli, cartpole_run, monkeypatch):
    make_tflite_policy = convert.make_tflite_policy

    def make_negated_policy(*args):
        policy = make_tflite_policy(*args)
        return dqn_tf.Policy("tflite", policy.metadata, lambda: lambda x: -policy.q_values(x))

    monkeypatch.setattr(convert, "make_tflite_policy", make_negated_policy)
    result = run_cli("convert", cartpole_run, "--out", "a.tflite", "--quantize", "int8")
    assert result.exit_code == 1
    assert "add --allow-worse." in result.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("mean", "std", "expected"), [(19.5, 0, False), (18, 1, True), (18, 10, False), (25, 0, False)]
)
def test_score_regression_must_exceed_tolerance_and_noise(mean, std, expected):
    def make_evaluation(mean, std):
        return dqn_tf.Evaluation("pong", "noop", 0, [mean] * 30, mean, std, 0, None)

    converted, original = make_evaluation(mean, std), make_evaluation(20, 1)
    assert convert.has_score_regression(converted, original) == expected


@pytest.mark.slow
def test_converter_crash_is_reported_as_error(run_cli, cartpole_model, monkeypatch):
    monkeypatch.setattr("dqn_tf.deploy.quantization.convert_to_flatbuffer", lambda *_: os.abort())
    result = run_cli("convert", cartpole_model, "--out", "a.tflite")
    assert result.exit_code == 1
    assert "its process died" in result.stderr
    assert not list(Path().glob("*.tflite"))


@pytest.mark.slow
def test_file_created_during_conversion_is_not_overwritten(cartpole_model):
    path = Path("a.tflite")

    def create_file_and_env():
        path.write_text("user data")
        return gymnasium.make("CartPole-v1")

    with pytest.raises(dqn_tf.InputError, match="already exists"):
        dqn_tf.convert(cartpole_model, out=path, episodes=1, env=create_file_and_env)
    assert path.read_text() == "user data"
    assert list(Path().iterdir()) == [path]
