import json
import shutil

import numpy as np
import pytest
import released
import released_files

from coordination._streams import Stream, derived_key, episode_key, uniforms

FIRST = json.loads((released.DATA / "release-0.1.json").read_text())
FOLDER = released.DATA / "second-release"
SECOND = json.loads((FOLDER / "promises.json").read_text())


def _accepts(now, before):
    """Whether a parameter is as it was. One that was required may have been given a default."""
    return now[:2] == before[:2] and before[2] in (now[2], "required")


def test_names_and_signatures_stay():
    now = released.interface()
    for name, before in (*FIRST["interface"].items(), *SECOND["interface"].items()):
        assert name in now
        if before:
            by_name = {each[0]: each for each in now[name]}
            for place, each in enumerate(before):
                assert each[0] in by_name and _accepts(by_name[each[0]], each), (name, each)
                assert not each[1].startswith("POSITIONAL") or now[name][place][0] == each[0], name
                del by_name[each[0]]
            assert all(d != "required" or k.startswith("VAR") for _, k, d in by_name.values()), name


def test_flags_and_config_keys_stay():
    now = released.flags()
    for command, flags in (*FIRST["flags"].items(), *SECOND["flags"].items()):
        assert set(flags) <= set(now[command])
    assert set(SECOND["config_keys"]) <= set(released.config_keys())


def test_fixed_rules_play_the_released_episodes():
    now = released.episodes()
    for case, columns in (*FIRST["episodes"].items(), *SECOND["episodes"].items()):
        for name, values in columns.items():
            assert now[case][name] == pytest.approx(values, rel=1e-5, abs=1e-6), (case, name)


def test_saved_scores_keep_their_values():
    now = released.saved_scores()
    for name, values in FIRST["saved_scores"].items():
        assert now[name] == pytest.approx(values, rel=1e-9), name


@pytest.mark.parametrize("file", SECOND["files"])
def test_a_released_file_opens_whole_and_acts_as_it_did(file, tmp_path):
    now = released_files.READERS[file](shutil.copytree(FOLDER, tmp_path / "copy") / file)
    for name, values in SECOND["files"][file].items():
        # The tolerance covers float32 networks under any BLAS kernel.
        near = [pytest.approx(v, rel=1e-4, abs=1e-5) if type(v) is float else v for v in values]
        assert now[name] == near, name


def test_random_streams_keep_their_numbers():
    numbers = {stream.name: stream.value for stream in Stream}
    assert list(numbers.items())[:7] == [
        ("NOVICE", 1),
        ("EXPERT", 2),
        ("RANDOM_SCORE", 3),
        ("TIES", 4),
        ("POOL_SAMPLE", 5),
        ("NEXT_EPISODE", 6),
        ("ACTION_NOISE", 7),
    ]
    key = derived_key(episode_key(7), Stream.NEXT_EPISODE)
    assert key == 2253759208797720548
    drawn = uniforms([key], [3], Stream.NOVICE, 2)
    np.testing.assert_array_equal(drawn, [[0.2060144266125371, 0.1700748423178703]])
