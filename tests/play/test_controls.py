import base64
import io
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from toys import Corridor

from coordination.play._controls import Controls
from coordination.play._scene import Camera


def acting_in(space):
    env = Corridor()
    env.action_space = space
    return env


def buttons(env, names=None):
    return [(b["name"], b["value"], b["key"]) for b in Controls(env, names).to_json()["buttons"]]


def test_minigrid_gets_its_names_and_the_arrows():
    assert buttons(gym.make("minigrid:MiniGrid-Dynamic-Obstacles-5x5-v0")) == [
        ("left", 0, "ArrowLeft"),
        ("right", 1, "ArrowRight"),
        ("forward", 2, "ArrowUp"),
    ]


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking"])
def test_an_arrow_moves_the_way_that_it_points(name):
    slippery = {"is_slippery": False}
    env = gym.make(name, **slippery)
    width = 4 if name == "FrozenLake-v1" else 12
    moves = {"ArrowLeft": -1, "ArrowRight": 1, "ArrowUp": -width, "ArrowDown": width}
    start = 9 if name == "FrozenLake-v1" else 13
    for _, action, key in buttons(env):
        assert env.unwrapped.P[start][action][0][1] - start == moves[key]


def test_other_actions_get_digits_and_may_be_named():
    env = acting_in(spaces.Discrete(2, start=-1))
    assert buttons(env) == [("action -1", -1, "1"), ("action 0", 0, "2")]
    assert buttons(env, ["Left", "left"]) == [("Left", -1, "ArrowLeft"), ("left", 0, "1")]
    with pytest.raises(ValueError, match="needs 2 action names"):
        Controls(env, ["only one"])


SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Discrete(500),
    spaces.MultiDiscrete([[2, 3]], start=[[5, -1]]),
    spaces.MultiBinary(3),
    spaces.Box(-0.1, np.array([[0.1], [np.inf]], np.float32)),
    spaces.Dict(say=spaces.Text(4), do=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, ())])),
]


@given(st.sampled_from(SPACES), st.integers(0, 1000))
def test_an_action_comes_back_from_the_page_as_it_went(space, seed):
    space.seed(seed)
    action, controls = space.sample(), Controls(acting_in(space), None)
    json.dumps(controls.to_json(), allow_nan=False)
    back = controls.action(json.loads(json.dumps(controls.values(action))))
    assert data_equivalence(spaces.flatten(space, back), spaces.flatten(space, action), exact=True)


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("value", [None, -7, {"a": 1}])
def test_what_is_no_action_is_refused(space, value):
    controls = Controls(acting_in(space), None)
    count = len(controls.values(space.sample()))
    for values in ([value] * count, [0] * (count + 1)):
        with pytest.raises(ValueError):
            controls.action(values)


def pixels(scene):
    return np.array(Image.open(io.BytesIO(base64.b64decode(scene["image"]))))


def test_an_env_made_without_a_render_mode_is_drawn_with_its_mission():
    name = "minigrid:MiniGrid-Empty-5x5-v0"
    env, drawn = gym.make(name), gym.make(name, render_mode="rgb_array")
    observation, _ = env.reset(seed=0)
    drawn.reset(seed=0)
    scene = Camera().scene(env, observation)
    assert np.array_equal(pixels(scene), drawn.render())
    assert scene["text"] == observation["mission"] and env.render_mode is None


def test_an_env_that_cannot_render_shows_its_observation():
    class Broken(Corridor):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    picture = np.random.default_rng(0).integers(0, 255, (16, 20, 3), np.uint8)
    assert np.array_equal(pixels(Camera().scene(Corridor(), picture)), picture)
    with pytest.warns(UserWarning, match="cannot render"):
        assert Camera().scene(Broken(), {"at": 3}) == {"text": "{'at': 3}"}
