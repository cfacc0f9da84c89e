from operator import attrgetter
from pathlib import Path

import pytest

from dqn_tf import InputError, presets
from dqn_tf.config.loading import format_config, parse_preset_name, read_config, resolve_settings
from dqn_tf.config.settings import FIELDS, build_settings, parse_setting
from dqn_tf.filesystem import MAX_TEXT_BYTES


@pytest.mark.parametrize(
    "user_input", ["1500000", "1_500_000", "1500k", "1.5M", " 1.5m ", "1.5e6", 1.5e6, 1_500_000]
)
def test_parse_setting_accepts_count_formats(user_input):
    assert parse_setting("steps", user_input) == 1_500_000


@pytest.mark.parametrize(
    "user_input", ["", "many", "1.5", "-3", "0", "nan", "inf", "1e999999", True]
)
def test_parse_setting_rejects_invalid_counts(user_input):
    with pytest.raises(InputError, match="steps must be an integer from 1"):
        parse_setting("steps", user_input)


@pytest.mark.parametrize("key", FIELDS)
def test_every_setting_rejects_invalid_values(key):
    default = attrgetter(key)(build_settings({}))
    assert parse_setting(key, default) == default
    for invalid_value in ("banana", -2, float("nan"), [-2], None):
        with pytest.raises(InputError, match=key):
            parse_setting(key, invalid_value)


@pytest.mark.parametrize(
    ("user_input", "expected"),
    [("replay.capcity", "replay.capacity"), ("n_step", "learner.n_step")],
)
def test_unknown_key_error_suggests_closest_key(user_input, expected):
    with pytest.raises(InputError, match=f"Did you mean {expected}"):
        parse_setting(user_input, 1)


def test_nature_preset_matches_paper():
    settings = resolve_settings("nature-2015")
    assert (settings.steps, settings.replay.capacity, settings.replay.warmup_steps) == (
        50_000_000,
        1_000_000,
        50_000,
    )
    assert (
        settings.exploration.start,
        settings.exploration.end,
        settings.exploration.decay_steps,
    ) == (1, 0.1, 10**6)
    learner = settings.learner
    assert (learner.batch_size, learner.steps_per_update, learner.discount) == (32, 4, 0.99)
    assert learner.target_copy_updates * learner.steps_per_update == 10_000
    assert (learner.n_step, learner.double_q, learner.loss_reduction) == (1, False, "sum")
    assert (settings.network.dueling, settings.network.layer_norm) == (False, False)
    assert (settings.env.sticky_action_probability, settings.evaluation.protocol) == (0, "nature")


def test_nips_and_linear_presets_match_papers():
    settings = resolve_settings("nips-2013")
    assert (settings.steps, settings.replay.capacity, settings.exploration.decay_steps) == (
        10**7,
        10**6,
        10**6,
    )
    assert (
        settings.learner.batch_size,
        settings.learner.steps_per_update,
        settings.learner.loss,
    ) == (32, 1, "squared")
    assert (settings.learner.target_network, settings.env.frames_per_step) == (False, 4)
    assert resolve_settings("nips-2013", game="space_invaders").env.frames_per_step == 3
    assert resolve_settings("linear") == resolve_settings(
        "nature-2015", {"network.kind": "linear", "steps": "10M"}
    )


def test_long_preset_overrides_fast():
    fast, long = resolve_settings("fast"), resolve_settings("long")
    assert (long.network, long.replay) == (fast.network, fast.replay)
    assert long.learner.steps_per_update == fast.learner.steps_per_update
    assert (long.learner.n_step, long.learner.munchausen_alpha) == (1, 0.9)


def test_env_count_defaults_to_one_without_replay():
    assert resolve_settings("control", {"replay.enabled": "False"}).env.count == 1


def test_later_overrides_take_precedence():
    settings = resolve_settings("fast", {"env.count": 3, "seed": 4}, {"env.count": 5})
    assert (settings.env.count, settings.seed, settings.network.dueling) == (5, 4, True)


@pytest.mark.parametrize("preset", presets())
def test_format_config_round_trips(preset):
    settings = resolve_settings(preset, {"learner.optimizer_epsilon": 1e-9})
    Path("config.toml").write_text(format_config(preset, settings))
    values = read_config(Path("config.toml"))
    assert values.pop("preset") == preset
    assert build_settings(values) == settings


def test_read_config_accepts_bom_and_crlf():
    Path("a.toml").write_bytes(b"\xef\xbb\xbf[Replay]\r\nCapacity = 1e6\r\n")
    assert build_settings(read_config(Path("a.toml"))).replay.capacity == 1_000_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"steps = 500k", "need quotes"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
        (b"#" * (MAX_TEXT_BYTES + 1), "exceeds the limit"),
        (b"a = " + b"[" * 100_000, "not valid TOML"),
    ],
    ids=["unquoted", "utf-16", "huge", "deep"],
)
def test_read_config_rejects_invalid_files(content, message):
    Path("a.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_config(Path("a.toml"))


def test_parse_preset_name_normalizes_and_suggests():
    assert parse_preset_name(" Nature_2015") == "nature-2015"
    with pytest.raises(InputError, match="Did you mean fast"):
        parse_preset_name("fsat")
