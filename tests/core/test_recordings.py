import gc
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import Corridor, go_right, walker

from coordination import (
    Answer,
    Coordinator,
    Episodes,
    HelpRequestWrapper,
    HelpRule,
    Proposal,
    VecHelpRequestWrapper,
    VectorHelpRequestWrapper,
    evaluate,
)

DATA = Path(__file__).parents[1] / "data"
RULE = HelpRule("random", 0.4)
SPACES = Corridor().observation_space, Corridor().action_space


def recording(rule=RULE, novice=walker):
    return Coordinator(novice, rule, *SPACES, cost=0.25, record=True)


def step(episode, position=0, **outcome):
    episode.commit(1 if episode.decide(position).ask else None, **{"reward": 1.0} | outcome)


def assert_same(episodes, others):
    np.testing.assert_equal(vars(episodes), vars(others))


def test_each_kind_of_reply_is_told_apart(tmp_path):
    coordinator = recording(HelpRule("max_logit", 1.0), lambda position: [position, 0])
    episode = coordinator.begin(0)
    for position, answer in [(0, 1), (0, Answer(None)), (0, None), (5, 1), (5, None)]:
        episode.decide(position, action_mask=[True, False] if answer is None else None)
        episode.commit(answer, reward=0)
    coordinator.drain(tmp_path)
    episodes = Episodes.load(tmp_path)
    kinds = {"answered": [0, 3], "declined": [1], "unanswered": [2], "taken_over": [3]}
    assert {name: np.flatnonzero(getattr(episodes, name)).tolist() for name in kinds} == kinds
    assert episodes.action_masks.astype(int).tolist() == [[1, 1], [1, 1], [1, 0], [1, 1], [1, 0]]


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Text(2, charset="012")])
def test_a_stand_in_does_not_pass_for_the_novices_proposal(space, tmp_path):
    good = 1 if space.shape == () else "1"
    coordinator = Coordinator(None, HelpRule.always(), SPACES[0], space, record=True)
    episode = coordinator.begin(0)
    for action in (good, object()):
        episode.decide(0, proposal=Proposal(action, 0.5))
        episode.commit(good, reward=0)
    episodes = Episodes.load(coordinator.drain(tmp_path))
    assert episodes.unusable.tolist() == [False, True]
    proposals = episodes.to_frame()["proposal"]
    assert proposals[0] == good and proposals.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("chosen", "seeds"),
    [(2, [2]), ([3, 0], [3, 0]), (slice(1, 3), [1, 2]), ({1}, [1]), (np.arange(4) > 1, [2, 3])],
)
def test_episodes_are_picked_dropped_and_joined(chosen, seeds):
    def played(seeds):
        return evaluate(Corridor, walker, go_right, RULE, seeds=seeds, record=True).episodes

    episodes, others = played(range(4)), [seed for seed in range(4) if seed not in seeds]
    assert_same(episodes.select(chosen), played(seeds))
    assert_same(episodes.without(chosen), played(others))
    parts = [episodes.select([]), episodes.select(chosen), episodes.without(chosen)]
    assert_same(Episodes.joined(parts), played(seeds + others))
    with pytest.raises(IndexError, match="There are 4 episodes"):
        episodes.select([4])


@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from("sssstce"), st.booleans()), max_size=40)
)
def test_the_drained_pieces_join_into_the_whole(tmp_path_factory, script):
    """Four lanes step, end, are closed, or move to a new `Episode`, with drains anywhere."""
    folder, kept, drained = tmp_path_factory.mktemp("drained"), recording(), recording()
    for coordinator in (kept, drained):
        lanes = {}
        for turn, (lane, event, drains) in enumerate([(0, "s", False), *script]):
            episode = lanes[lane] = lanes.get(lane) or coordinator.begin(turn)
            step(episode, turn % 7, reward=turn - 9, terminated=event == "t", observation=lane)
            if event == "e":
                lanes[lane] = coordinator.resume(episode.save())
            if event in "tc":
                lanes.pop(lane).close()
            if drains and coordinator is drained:
                drained.drain(folder)
    drained.drain(folder)
    assert_same(Episodes.load(folder), kept.episodes)
    assert len(drained.episodes) == 0 and drained.drain(folder) is None


@pytest.mark.parametrize("kind", ["single", "vector", "sb3"])
def test_every_wrapper_drains(kind, tmp_path):
    def played(drains):
        team = walker, go_right, RULE
        if kind == "single":
            env = HelpRequestWrapper(Corridor(30, 30), *team, record=True)
        elif kind == "vector":
            envs = gym.vector.SyncVectorEnv([Corridor] * 3)
            env = VectorHelpRequestWrapper(envs, *team, record=True)
        else:
            env = VecHelpRequestWrapper(DummyVecEnv([Corridor] * 3), *team, record=True)
            env.seed(0)
        env.reset() if kind == "sb3" else env.reset(seed=0)
        for count in range(1, 37):
            env.step(env.propose())
            if drains and count % 9 == 0:
                env.drain(tmp_path)
        return Episodes.load(tmp_path) if drains else env.episodes

    assert_same(played(drains=True), played(drains=False))


def test_threads_drain_while_others_play(tmp_path):
    coordinator, start = recording(), threading.Barrier(4)

    def play(seed):
        episode = coordinator.begin(seed)
        start.wait()
        for count in range(100):
            step(episode, reward=count)
            if count % 20 == seed:
                coordinator.drain(tmp_path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, range(4)))
    coordinator.drain(tmp_path)
    episodes = Episodes.load(tmp_path)
    assert sorted(episodes.seeds) == [0, 1, 2, 3]
    assert episodes.rewards.tolist() == episodes.steps.tolist() == [*range(100)] * 4


KILLED = """
import os, sys, gymnasium as gym, coordination as c
spaces = gym.spaces.Discrete(9), gym.spaces.Discrete(2)
coordinator = c.Coordinator(lambda _: [0, 0], c.HelpRule("random", 0.4), *spaces, record=True)
episode = coordinator.begin(7)
for count in range(1, 10):
    episode.decide(0)
    episode.commit(reward=count)
    if count == 8:
        os.fsync = lambda _: os._exit(9)  # In the middle of this drain.
    if count in (3, 5, 8):
        coordinator.drain(sys.argv[1])
        open(sys.argv[1] + "/saved", "wb").write(episode.save())
"""


def test_a_killed_process_loses_only_what_it_had_not_drained_and_another_goes_on(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == 9
    assert Episodes.load(tmp_path).rewards.tolist() == [1, 2, 3, 4, 5]
    coordinator = recording()
    step(coordinator.begin(8), reward=-1)
    step(coordinator.resume((tmp_path / "saved").read_bytes()), reward=60, terminated=True)
    coordinator.drain(tmp_path)
    episodes = Episodes.load(tmp_path)
    assert episodes.seeds == [7, 8] and episodes.rewards.tolist() == [1, 2, 3, 4, 5, 60, -1]
    assert np.flatnonzero(episodes.terminated).tolist() == [5]


def test_steps_that_are_played_again_from_a_save_replace_the_first_try_which_is_kept_apart():
    coordinator = recording()
    episode = coordinator.begin(0)
    step(episode, reward=1)
    saved = episode.save()
    for episode, rewards in ((episode, (2, 3)), (coordinator.resume(saved), (20,))):  # noqa: B020
        for reward in rewards:
            step(episode, reward=reward)
    frame = coordinator.episodes.to_frame()[["episode", "step", "reward"]]
    assert frame.to_numpy().tolist() == [[0, 0, 1], [0, 1, 20], [1, 1, 2], [1, 2, 3]]


def test_a_drain_that_fails_loses_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    coordinator = recording()
    episode = coordinator.begin(0)
    step(episode, reward=1)
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match=r"Give drain\(\) a folder"):
        coordinator.drain(tmp_path / "file")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", full)
        coordinator.drain(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"holds no \.episodes file"):
        Episodes.load(tmp_path)
    step(episode, reward=2)
    assert Episodes.load(coordinator.drain(tmp_path)).rewards.tolist() == [1, 2]
    with pytest.raises(ValueError, match="record=True"):
        Coordinator(walker, RULE, *SPACES).drain(tmp_path)


def test_memory_is_flat_with_one_endless_episode_and_many_abandoned_ones(tmp_path):
    coordinator = recording()
    endless = coordinator.begin(0)

    def held_after_more():
        for seed in range(150):
            step(endless)
            step(coordinator.begin(seed))
        coordinator.drain(tmp_path)
        gc.collect()
        ours = [tracemalloc.Filter(True, "*/coordination/core/*")]
        return sum(each.size for each in tracemalloc.take_snapshot().filter_traces(ours).traces)

    tracemalloc.start()
    try:
        first, second = held_after_more(), held_after_more()
    finally:
        tracemalloc.stop()
    assert second - first < 150 * 32  # One integer for each abandoned episode would be more.
    assert len(Episodes.load(tmp_path)) == 600


def test_a_folder_joins_a_released_file_with_later_steps_but_no_other_env(tmp_path):
    released = Episodes.load(DATA / "corridor-v1.episodes")
    (tmp_path / "played.episodes").write_bytes((DATA / "corridor-v1.episodes").read_bytes())
    coordinator = recording()
    step(coordinator.begin(5))
    later = Episodes.load(coordinator.drain(tmp_path))
    assert_same(Episodes.load(tmp_path), Episodes.joined([released, later]))
    Episodes.load(DATA / "second-release" / "swing.episodes").save(tmp_path / "swing.episodes")
    with pytest.raises(ValueError, match=r"swing.episodes has other spaces"):
        Episodes.load(tmp_path)
