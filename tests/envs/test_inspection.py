from unittest.mock import Mock

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple

from dqn_tf import InputError, make_env_spec
from dqn_tf.envs.inspection import describe_actions, describe_observations
from dqn_tf.training.run_config import make_run_config

CAMERA = Box(0, 255, (48, 64, 3), np.uint8)


def describe_space(space, observation_kind="auto", has_info_mask=False):
    return describe_observations("Test-v0", space, 2, has_info_mask, observation_kind)


def get_encoders(fields):
    return [(part.kind, part.dtype) for part in fields.get("parts", ())] or fields["kind"]


@pytest.mark.parametrize(
    ("space", "observation_kind", "expected"),
    [
        (CAMERA, "auto", "image"),
        (CAMERA, "grid", [("grid", "uint8")]),
        (CAMERA, "vector", [("features", "float32")]),
        (Box(0, 255, (3, 48, 64), np.uint8), "auto", "image"),
        (Box(0, 255, (20, 20), np.uint8), "auto", [("grid", "uint8")]),
        (Box(0, 255, (20, 20), np.uint8), "image", "image"),
        (Box(0, 1, (48, 48, 3)), "auto", [("image", "float32")]),
        (Box(0, 3, (48, 48), np.int64), "auto", [("grid", "float32")]),
        (Box(0, 1, (10, 10, 4), bool), "auto", [("grid", "uint8")]),
        (Box(-1e10, 1e10, (60, 40)), "auto", [("features", "float32")]),
        (Box(0, 1, ()), "auto", [("features", "float32")]),
        (Box(0, 1, (2, 3, 4, 5)), "auto", [("features", "float32")]),
        (Box(0, 9, (2,), np.int64), "auto", "vector"),
        (Box(0, 9, (2,), np.int64), "discrete", [("categorical", "int32")]),
        (Discrete(5), "auto", "discrete"),
        (Discrete(5, start=2), "auto", [("categorical", "int32")]),
        (Discrete(200_000), "auto", [("categorical", "int32")]),
        (MultiDiscrete([[2, 3], [4, 5]]), "auto", [("categorical", "int32")]),
        (MultiBinary(9), "auto", [("features", "float32")]),
        (MultiBinary([5, 5]), "auto", [("grid", "uint8")]),
        (Tuple([CAMERA, Discrete(2)]), "auto", [("image", "uint8"), ("categorical", "int32")]),
    ],
)
def test_space_and_setting_select_encoders(space, observation_kind, expected):
    assert get_encoders(describe_space(space, observation_kind)) == expected


@pytest.mark.parametrize("observation_kind", ["image", "grid", "discrete"])
def test_inapplicable_observation_kind_is_rejected(observation_kind):
    with pytest.raises(InputError, match=f"env.observation_kind={observation_kind} requires"):
        describe_space(Box(0, 1, (4,)), observation_kind)


def test_part_names_are_unique_identifiers():
    keys = ["a b", "a_b", "A-b", "1st", "action mask"]
    space = Dict([*((key, Discrete(2)) for key in keys), ("goal", Tuple([Discrete(2)]))])
    names = [part.name for part in describe_space(space)["parts"]]
    assert names == ["a_b", "a_b_2", "A_b_3", "observation_1st", "action_mask_2", "goal_0"]


def test_unusable_parts_are_named_and_skipped():
    fields = describe_space(Dict(cell=Discrete(3), log=Sequence(Discrete(2)), mission=Text(9)))
    assert [part.name for part in fields["parts"]] == ["cell"]
    assert fields["skipped_parts"] == (
        "observation['log'] (Sequence)",
        "observation['mission'] (Text)",
    )
    with pytest.raises(InputError, match=r"no numeric observation .* \(Text\)"):
        describe_space(Text(9))


def test_action_mask_is_appended_and_is_not_a_part():
    fields = describe_space(Dict(action_mask=MultiBinary(2), cell=Discrete(3)))
    assert (fields["action_mask_path"], fields["frame_shape"]) == (("action_mask",), (3,))
    assert [part.name for part in fields["parts"]] == ["cell"]
    fields = describe_space(Box(0, 1, (4,)), has_info_mask=True)
    assert (fields["action_mask_path"], fields["frame_shape"]) == ((), (6,))


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Discrete(3, start=-1), ("-1", "0", "1")),
        (MultiDiscrete([2, 2], start=[5, 0]), ("[5,0]", "[5,1]", "[6,0]", "[6,1]")),
        (MultiBinary([1, 1]), ("[[0]]", "[[1]]")),
    ],
)
def test_actions_are_the_product_of_components(space, expected):
    assert describe_actions("Test-v0", space) == expected


@pytest.mark.parametrize(
    ("env_id", "observation_kind", "kind", "frame_shape", "preset"),
    [
        ("CartPole-v1", "auto", "vector", (4,), "control"),
        ("FrozenLake-v1", "auto", "discrete", (1,), "tabular"),
        ("FrozenLake-v1", "vector", "discrete", (1,), "control"),
        ("Blackjack-v1", "auto", "structured", (3,), "tabular"),
        ("Pair-v0", "auto", "structured", (3,), "control"),
        ("Quadrants-v0", "auto", "image", (84, 84, 1), "fast"),
        ("ChannelsFirst-v0", "auto", "structured", (1800,), "control"),
    ],
)
def test_observations_determine_kind_and_preset(
    env_id, observation_kind, kind, frame_shape, preset
):
    config = make_run_config(env_id, settings={"env.observation_kind": observation_kind})
    assert (config.spec.kind, config.spec.frame_shape, config.preset) == (kind, frame_shape, preset)


@pytest.mark.parametrize("space_name", ["observation_space", "action_space"])
def test_oversized_space_is_rejected_and_env_is_closed(space_name):
    env = gymnasium.make("FrozenLake-v1")
    setattr(env, space_name, Discrete(2**40))
    env.close = Mock()
    with pytest.raises(InputError, match=f"{2**40:,} .* at most "):
        make_env_spec(lambda: env)
    env.close.assert_called_once()


def test_continuous_actions_are_rejected():
    with pytest.raises(InputError, match="Box actions"):
        make_env_spec("Pendulum-v1")
