import json

import numpy as np
import pytest

from dqn_tf import InputError, make_env_spec
from dqn_tf.envs.spaces import convert_action_mask
from dqn_tf.storage.schema import decode_env_spec, encode_env_spec, get_format_version

INVENTORY = make_env_spec("user_cases:Inventory-v0")
OBSERVATION = {"stock": [300.0], "in_transit": [100.0], "cash": [-5.0], "weekday": 6}
MASK = [1, 1, 0, 0, 0, 0]


def test_unpack_inverts_pack():
    batch = INVENTORY.pack_observations([OBSERVATION], [MASK])
    inputs = INVENTORY.unpack_observations(batch)
    assert {name: x[0].tolist() for name, x in inputs.items()} == OBSERVATION | {
        "action_mask": MASK
    }
    assert (inputs["weekday"].dtype, inputs["action_mask"].dtype) == (np.int32, np.float32)
    assert INVENTORY.get_action_masks(batch).tolist() == [list(map(bool, MASK))]


@pytest.mark.parametrize(
    ("observations", "masks", "message"),
    [
        (OBSERVATION, [MASK], "must be a sequence"),
        ([{"stock": [1]}], [MASK], r"observation\['in_transit'\] is missing"),
        ([OBSERVATION | {"cash": [1, 2]}], [MASK], r"shape \(1,\), received \(2,\)"),
        ([OBSERVATION | {"cash": ["1"]}], [MASK], "must be numeric"),
        ([OBSERVATION | {"cash": [1e39]}], [MASK], "must be finite"),
        ([OBSERVATION | {"weekday": 7}], [MASK], "an integer from 0 to 6, received 7"),
        ([OBSERVATION | {"weekday": 0.5}], [MASK], "an integer from 0 to 6, received 0.5"),
        ([OBSERVATION], None, "`action_masks` is required"),
        ([OBSERVATION], MASK, "one mask for each of the 1 observations"),
        ([OBSERVATION], [[1, 0]], "6 values of 0 or 1"),
        ([OBSERVATION], [[2] * 6], "6 values of 0 or 1"),
    ],
)
def test_pack_observations_rejects_invalid_input(observations, masks, message):
    with pytest.raises(InputError, match=message):
        INVENTORY.pack_observations(observations, masks)


def test_mask_is_read_from_the_observation():
    spec = make_env_spec("user_cases:ActionMask-v0")
    mask = np.eye(9, dtype=bool)[4]
    batch = spec.pack_observations([{"observation": ~mask, "action_mask": mask}])
    np.testing.assert_array_equal(spec.get_action_masks(batch), [mask])


def test_mask_is_optional_for_discrete_states():
    spec = make_env_spec("taxi")
    assert spec.has_action_mask
    batch = spec.pack_observations(range(500))
    assert spec.get_action_masks(batch).all()
    np.testing.assert_array_equal(batch, spec.pack_observations(np.arange(500)[:, None]))


@pytest.mark.parametrize("mask", [([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1], [0, 0, 0, 1, 0, 1]])
def test_masks_of_components_are_combined(mask):
    actions = np.array([[first, second] for first in (4, 5) for second in (-1, 0, 1)])
    assert actions[convert_action_mask(mask, actions)].tolist() == [[5, -1], [5, 1]]


@pytest.mark.parametrize(
    ("env_id", "format_version"),
    [("CartPole-v1", 1), ("pong", 1), ("Blackjack-v1", 2), ("user_cases:ActionMask-v0", 2)],
)
def test_spec_round_trips_in_the_lowest_format(env_id, format_version):
    spec = make_env_spec(env_id)
    assert decode_env_spec(json.loads(json.dumps(encode_env_spec(spec)))) == spec
    assert get_format_version(spec) == format_version


@pytest.mark.parametrize(
    "change", [{"kind": "text"}, {"shape": [2]}, {"name": "a b"}, {"path": [None]}, {"sizes": [3]}]
)
def test_corrupt_part_is_rejected(change):
    record = encode_env_spec(INVENTORY)
    record["parts"][0] |= change
    with pytest.raises(ValueError, match=r"must be|expected"):
        decode_env_spec(record)
