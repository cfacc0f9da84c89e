import pytest

from dqn_tf import InputError, games
from dqn_tf.envs.factory import check_import_allowed
from dqn_tf.envs.registry import EnvId, resolve_env_id

# The cartridge titles that do not follow from capitalising the ROM's name.
IRREGULAR_TITLES = {
    "asterix": "Astérix",
    "atlantis2": "Atlantis II",
    "basic_math": "Fun with Numbers",
    "battle_zone": "Battlezone",
    "beam_rider": "Beamrider",
    "darkchambers": "Dark Chambers",
    "earthworld": "SwordQuest: EarthWorld",
    "et": "E.T. The Extra-Terrestrial",
    "hero": "H.E.R.O.",
    "jamesbond": "James Bond 007",
    "kaboom": "Kaboom!",
    "koolaid": "Kool-Aid Man",
    "kung_fu_master": "Kung-Fu Master",
    "mario_bros": "Mario Bros.",
    "montezuma_revenge": "Montezuma\N{RIGHT SINGLE QUOTATION MARK}s Revenge",
    "mr_do": "Mr. Do!",
    "ms_pacman": "Ms. Pac-Man",
    "pacman": "Pac-Man",
    "pitfall": "Pitfall!",
    "pitfall2": "Pitfall II: Lost Caverns",
    "pong": "Video Olympics",
    "qbert": "Q*bert",
    "riverraid": "River Raid",
    "robotank": "Robot Tank",
    "star_gunner": "Stargunner",
    "tic_tac_toe_3d": "3-D Tic-Tac-Toe",
    "trondead": "TRON: Deadly Discs",
    "up_n_down": "Up'n Down",
    "video_cube": "Atari Video Cube",
    "yars_revenge": "Yars' Revenge",
}


def test_games_lists_single_player_roms():
    assert len(games()) >= 100
    assert "pong" in games()
    assert "warlords" not in games()


@pytest.mark.parametrize(
    "name",
    [
        "space_invaders",
        "Space Invaders",
        " SpaceInvaders ",
        "SPACE-INVADERS",
        "SpaceInvadersNoFrameskip-v4",
        "ale_py:SpaceInvadersNoFrameskip-v4",
    ],
)
def test_rom_spellings_resolve_to_same_id(name):
    assert resolve_env_id(name) == EnvId("space_invaders", is_atari=True, sticky=False)


@pytest.mark.parametrize(
    "name",
    ["ALE/Pong-v5", "Pong-v0", "PongNoFrameskip-v0", "ale_py:ALE/Pong-v5", "toy_envs:ALE/Pong-v5"],
)
def test_v0_and_v5_ids_imply_sticky_actions(name):
    assert resolve_env_id(name) == EnvId("pong", is_atari=True, sticky=True)


def test_every_rom_resolves_from_its_title():
    titles = {rom: rom.replace("_", " ").title() for rom in games()} | IRREGULAR_TITLES
    assert [resolve_env_id(title).name for title in titles.values()] == games()


@pytest.mark.parametrize(
    ("name", "equivalent_name"),
    [
        ("ale_py:ALE/Pong-v5", "ALE/Pong-v5"),
        ("Montezuma's Revenge", "montezuma_revenge"),
        ("Pitfall II: Lost Caverns", "pitfall2"),
    ],
)
def test_train_accepts_module_prefix_and_title(run_cli, name, equivalent_name):
    def get_settings(game):
        result = run_cli("train", game, "--steps", "1k", "--dry-run")
        assert result.exit_code == 0, result.stderr
        return [line for line in result.stdout.splitlines() if " = " in line]

    assert get_settings(name) == get_settings(equivalent_name) != []


@pytest.mark.parametrize("name", ["ale_py:ALE/Pong-v5", "Tron: Deadly Discs"])
def test_atari_name_with_colon_needs_no_allow_import(name):
    check_import_allowed(name, ())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cartpole", "CartPole-v1"),
        ("CartPole-v0", "CartPole-v0"),
        ("toy_envs:quadrants", "toy_envs:Quadrants-v0"),
    ],
)
def test_gymnasium_spellings_resolve_to_registered_id(name, expected):
    assert resolve_env_id(name) == EnvId(expected, is_atari=False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("brekout", "Did you mean breakout"),
        ("ALE/Brekout-v5", "breakout"),
        ("CartPol-v1", "Did you mean CartPole-v1"),
        ("warlords", "two players"),
        ("", "There is no environment"),
        ("absent_module:Task-v0", "Cannot import"),
        ("video:Chess-v0", "Cannot import"),  # not the ROM video_chess
        ("toy_envs:Quadrant-v0", "Did you mean Quadrants-v0"),
    ],
)
def test_invalid_name_raises(name, message):
    with pytest.raises(InputError, match=message):
        resolve_env_id(name)
