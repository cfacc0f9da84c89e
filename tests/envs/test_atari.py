import ale_py
import cv2
import gymnasium
import loky
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import AtariPreprocessing, ClipReward, FrameStackObservation

import dqn_tf
from dqn_tf import InputError, Preprocessor, games
from dqn_tf.envs.atari import AtariAdapter, AtariEnv, correct_score_rollover
from dqn_tf.envs.episode import EpisodeConfig
from dqn_tf.envs.factory import make_env_spec
from dqn_tf.envs.vector_env import VectorEnv
from dqn_tf.training.run_config import make_run_config

gymnasium.register_envs(ale_py)
DETERMINISTIC = EpisodeConfig(108_000)


def run_episode(env, actions, seed=0, emulator_state=b""):
    """Returns the step results until `actions` or the episode ends."""
    adapter, results = AtariAdapter(env), []
    adapter.reset(seed, emulator_state)
    for action in actions:
        results.append(adapter.step(action))
        if results[-1].is_done:
            break
    return results


def sample_actions(count, action_count=4):
    return np.random.default_rng(0).integers(action_count, size=count).tolist()


def collect_frames(env, step_count, **reset_arguments):
    results = run_episode(env, sample_actions(step_count), **reset_arguments)
    return [result.frame.tobytes() for result in results]


def test_env_passes_gymnasium_checker():
    env = AtariEnv("Ms. Pac-Man")
    check_env(env, skip_render_check=False, skip_close_check=True)
    assert env.observation_space == gymnasium.spaces.Box(0, 255, (84, 84, 1), np.uint8)
    assert env.render().shape == (210, 160, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"game": "CartPole-v1"}, "`game` .* received 'CartPole-v1'"),
        ({"game": None}, "`game` .* received NoneType"),
        ({"episode_config": 4}, "`episode_config` .* received int"),
        ({"frames_per_step": 0}, "`frames_per_step` .* received 0"),
        ({"screen": "full"}, "`screen` .* received 'full'"),
        ({"render_mode": "human"}, "`render_mode` .* received 'human'"),
    ],
)
def test_constructor_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        AtariEnv(**{"game": "pong"} | arguments)


def test_step_rejects_missing_reset_and_invalid_action():
    env = AtariEnv("pong")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    env.step(np.array(5))
    for action in (-1, 6, 1.5):
        with pytest.raises(InputError, match=f"`action` .* 0 to 5, received {action}"):
            env.step(action)


def test_reset_rejects_invalid_emulator_state():
    env = AtariEnv("pong")
    for emulator_state in ("text", b"corrupt", AtariEnv("breakout").get_emulator_state()):
        with pytest.raises(InputError, match="`emulator_state`"):
            env.reset(options={"emulator_state": emulator_state})


@pytest.mark.slow
@pytest.mark.parametrize("game", ["Pong", "Breakout", "SpaceInvaders"])
def test_observations_match_gymnasium_preprocessing(game):
    ale_env = gymnasium.make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=0)
    reference = FrameStackObservation(
        AtariPreprocessing(ale_env, noop_max=0), 4, padding_type="zero"
    )
    spec = make_env_spec(game)
    envs = VectorEnv(spec, 1, DETERMINISTIC)
    expected, _ = reference.reset(seed=0)
    envs.reset(0, seed=0)
    distinct_observations = set()
    for action in sample_actions(400, spec.action_count):
        np.testing.assert_array_equal(envs.observations[0], np.moveaxis(expected, 0, -1))
        distinct_observations.add(expected.tobytes())
        expected, reward, terminated, _, _ = reference.step(action)
        result = envs.step({0: action})[0]
        assert (result.reward, result.terminated) == (reward, terminated)
        if terminated:
            break
    assert len(distinct_observations) > 100


def test_nips_preprocessing_crops_last_frame():
    envs = VectorEnv(make_run_config("breakout", preset="nips-2013").spec, 1, DETERMINISTIC)
    reference = gymnasium.make("ALE/Breakout-v5", obs_type="grayscale", repeat_action_probability=0)
    envs.reset(0, seed=0)
    reference.reset(seed=0)
    for action in sample_actions(40):
        envs.step({0: action})
        resized = cv2.resize(reference.step(action)[0], (84, 110), interpolation=cv2.INTER_AREA)
        np.testing.assert_array_equal(envs.observations[0, ..., -1], resized[-92:-8])


def test_life_loss_does_not_end_episode():
    results = run_episode(AtariEnv("breakout", DETERMINISTIC), sample_actions(5000))
    assert sum(result.life_lost for result in results) == 5
    assert (results[-1].terminated, results[-1].truncated) == (True, False)


def test_time_limit_truncates_episode():
    results = run_episode(AtariEnv("breakout", EpisodeConfig(402)), [0] * 5000)  # never serves
    assert len(results) == 101
    assert (results[-1].terminated, results[-1].truncated) == (False, True)


@pytest.mark.slow
def test_episode_starts_after_1_to_30_noop_frames():
    env = AtariEnv("pong", EpisodeConfig(31, noop_max_frames=30), frames_per_step=1)
    assert {len(run_episode(env, [0] * 31, seed)) for seed in range(200)} == set(range(1, 31))


@pytest.mark.slow
def test_game_over_during_noops_resets_game():
    env = AtariEnv("pong", EpisodeConfig(108_000, noop_max_frames=10_000))
    for seed in range(3):  # Without input, Pong ends after 3,056 frames.
        assert not run_episode(env, [0], seed)[0].is_done


def test_sticky_actions_depend_only_on_seed():
    env = AtariEnv("pong", EpisodeConfig(400))
    assert collect_frames(env, 100, seed=1) == collect_frames(env, 100, seed=2)
    env = AtariEnv("pong", EpisodeConfig(400, sticky_action_probability=0.25))
    expected = collect_frames(env, 100, seed=1)
    assert collect_frames(env, 100, seed=2) != expected
    assert collect_frames(env, 100, seed=1) == expected


def test_v5_id_defaults_to_sticky_protocol():
    expected = collect_frames(AtariEnv("pong", EpisodeConfig.from_protocol("sticky")), 50)
    assert collect_frames(AtariEnv("ALE/Pong-v5"), 50) == expected
    assert collect_frames(AtariEnv("pong"), 50) != expected


@pytest.mark.parametrize(
    ("reward", "score", "expected"),
    [(-999_800, 999_900, 200), (-99_950, 99_990, 50), (-1, 0, -1), (-95_000, 0, -95_000)],
)
def test_score_rollover_is_corrected(reward, score, expected):
    assert correct_score_rollover(reward, score) == expected


@pytest.fixture(scope="module")
def process_executor():
    with loky.ProcessPoolExecutor(1) as executor:
        yield executor


@pytest.mark.slow
@pytest.mark.parametrize("rom", games())
def test_episode_is_reproducible_in_another_process(rom, process_executor):
    # Local functions are pickled by value, so the other process need not import this module.
    def make_env():
        return AtariEnv(rom, EpisodeConfig(108_000, 30, 0.25))

    def record_frames(env, seed, emulator_state):
        first_frame, _ = env.reset(seed=seed, options={"emulator_state": emulator_state})
        actions = np.random.default_rng(seed).integers(3, size=60)
        return np.array([first_frame, *(env.step(action)[0] for action in actions)])

    env = make_env()
    record_frames(env, 1, b"")
    emulator_state = env.get_emulator_state()
    future = process_executor.submit(lambda: record_frames(make_env(), 2, emulator_state))
    frames = record_frames(env, 2, emulator_state)
    assert frames.shape[1:] == (84, 84, 1)
    assert frames.any()
    np.testing.assert_array_equal(future.result(), frames)


def test_reset_carries_emulator_state_across_episodes():
    env = AtariEnv("beam_rider", DETERMINISTIC)
    first_frames = collect_frames(env, 60)
    second_frames = collect_frames(env, 60, emulator_state=env.get_emulator_state())
    assert second_frames != first_frames
    assert collect_frames(env, 60) == first_frames
    assert collect_frames(env, 60, seed=None) == second_frames


def test_factory_gives_same_results_as_name():
    def make_env():
        return ClipReward(AtariEnv("breakout"), -1, 1)

    named_envs = VectorEnv(make_env_spec("breakout"), 1)
    factory_envs = VectorEnv(make_env_spec(make_env), 1, env_factory=make_env)
    life_losses = []
    for envs in (named_envs, factory_envs):
        envs.reset(0, seed=0)
        steps = envs.replay_actions({0: sample_actions(100)})
        life_losses.append([result.life_lost for _, _, result in steps])
    assert any(life_losses[0])
    assert life_losses[0] == life_losses[1]
    np.testing.assert_array_equal(named_envs.observations, factory_envs.observations)


@pytest.mark.slow
def test_train_accepts_factory_of_wrapped_atari_env():
    settings = {"env.count": 2, "replay.warmup_steps": 256, "evaluation.every_steps": 0}
    run = dqn_tf.train(
        lambda: ClipReward(AtariEnv("pong"), -1, 1), steps=768, settings=settings, progress=False
    )
    assert run.updates > 0
    assert dqn_tf.load_policy(run.run).spec.observation_shape == (84, 84, 4)


@pytest.mark.parametrize("game", ["pong", "seaquest"])
def test_preprocessor_matches_vector_env_observations(game):
    spec = make_env_spec(game)
    envs, env = VectorEnv(spec, 1, DETERMINISTIC), AtariEnv(game, DETERMINISTIC, frames_per_step=1)
    preprocessor = Preprocessor(spec)
    for _ in range(2):
        envs.reset(0, seed=0)
        env.reset(seed=0)
        preprocessor.reset()
        np.testing.assert_array_equal(preprocessor.observe(env.render()), envs.observations[0])
        for action in sample_actions(60):
            envs.step({0: action})
            images = [env.step(action) and env.render() for _ in range(4)]
            np.testing.assert_array_equal(preprocessor.observe(*images), envs.observations[0])
    with pytest.raises(InputError, match=r"uint8 images .* received float64 \(210, 160, 3\)"):
        preprocessor.observe(env.render() / 255)
