"""What a play learns and saves, in a real browser."""

import shutil
import signal
from pathlib import Path

import pytest
from play.playing import (
    SCRIPTED,
    actors,
    at_step,
    browsing,
    click,
    page_of,
    playing,
    playing_in_a_process,
    run,
    saved,
    text,
    type_keys,
    until,
)
from play.scripted_level import FORWARD, LEFT, RIGHT, at_random, make, novice

from coordination import Apprentice, Episodes, HelpRule, evaluate
from coordination.minigrid import PlannerExpert

ROOM = "MiniGrid-Empty-6x6-v0"
TO_THE_GOAL = [*["ArrowUp"] * 3, "ArrowRight", *["ArrowUp"] * 3]
ACTIONS = [*[FORWARD] * 3, RIGHT, *[FORWARD] * 3]
DRIVING = "You are in control"
EXAMPLE = Path(__file__).parents[1] / "data" / "play"


def open_step(page, episode):
    return until(page, f"state.turn && state.totals.number == {episode} && !state.totals.steps")


def walk_to_the_goal(page, episode):
    open_step(page, episode)
    type_keys(page, *TO_THE_GOAL)
    until(page, f"state.last_kept == {episode}")


def lessons(out, given=None):
    return Apprentice.load(out / "taught.apprentice", given).answers


def test_an_agent_is_taught_from_nothing_watched_alone_and_resumed(tab, tmp_path):
    with page_of(tab, tmp_path, ROOM, "--pace", 64, "--cost", 0.01) as page:
        at_step(page, 1)  # On a grid, each request waits.
        click(page, "Take over")
        for episode in (1, 2):
            walk_to_the_goal(page, episode)
        open_step(page, 3)
        assert text(page, "#taught") == "14 lessons from you"
        assert text(page, "#success") == "100% success in the last 2"

        click(page, "Watch it alone")
        until(page, "state.alone")
        click(page, "Hand back")
        until(page, "state.last_kept >= 3")
        type_keys(page, "p")
        alone = until(page, "state.paused")["episodes"][2]
        assert (alone["requests"], alone["took_over"], alone["success"]) == (0, 0, True)
        assert alone["steps"] < 20  # Random steps need about 100, when they get there at all.
        assert "without help" in text(page, "#success")
    before = saved(tmp_path)
    assert (tmp_path / "played.episodes").is_file() and lessons(tmp_path) == 14
    assert HelpRule.load(tmp_path / "learned.rule").threshold > 0  # Not the rule of playing alone.

    with playing("--resume", tmp_path, "--rule", "always") as url, browsing(tab, url) as page:
        number = len(before.seeds) + 1
        state = open_step(page, number)
        assert (state["title"], state["pace"], state["taught"]) == (ROOM, 64, 14)
        assert state["episodes"][2] == alone
        type_keys(page, "ArrowLeft")
        assert until(page, "state.totals.steps")["totals"]["cost"] == 0.01
    after = saved(tmp_path)
    assert after.actions.tolist() == [*before.actions.tolist(), LEFT] and lessons(tmp_path) == 15
    assert after.seeds[:-1] == before.seeds and after.seeds[-1] not in before.seeds


def test_a_discarded_episode_leaves_no_trace_and_an_ended_one_is_kept(tab, tmp_path):
    options = *SCRIPTED, "--teach", "--seeds", "0:9", "--pace", 64, "--switch-cost", 0.5
    files = [tmp_path / name for name in ("learned.rule", "taught.apprentice")]

    def learned():
        """What the apprentice does alone, and when it asks."""
        agent, rule = Apprentice.load(files[1], novice), HelpRule.load(files[0])
        played = evaluate(make, agent, lambda _: FORWARD, rule, seeds=[0], record=True).episodes
        return agent.answers, played.proposals.tolist(), played.confidence.tolist()

    with page_of(tab, tmp_path, *options) as page:
        at_step(page, 1)
        click(page, "Take over")
        walk_to_the_goal(page, 1)
        after_one = learned()

        open_step(page, 2)
        type_keys(page, *["ArrowLeft"] * 12)
        at_step(page, 13, DRIVING, episode=2)
        click(page, "Discard episode", times=2)  # A double click takes one episode.
        assert open_step(page, 2)["taught"] == 7
        assert saved(tmp_path).actions.tolist() == ACTIONS

        type_keys(page, "ArrowRight", "ArrowRight")
        at_step(page, 3, DRIVING, episode=2)
        click(page, "End episode")
        assert [each["success"] for each in open_step(page, 3)["episodes"]] == [True, False]
        assert saved(tmp_path).actions.tolist() == [*ACTIONS, RIGHT, RIGHT]
        assert lessons(tmp_path, novice) == 9

        click(page, "Discard episode 2")  # Although it is over, and has been saved.
        assert len(open_step(page, 2)["episodes"]) == 1
        assert learned() == after_one
        type_keys(page, "ArrowUp", "n", "ArrowUp")
        at_step(page, 4, DRIVING, episode=2)
        cost, shown = until(page, "true")["totals"]["cost"], actors(page)
    episodes = saved(tmp_path)
    assert episodes.seeds == [0, 3] and lessons(tmp_path, novice) == 9
    assert episodes.answered[7:].tolist() == [1, 0, 1] and len(shown) == 4
    assert cost == pytest.approx(episodes.costs[7:].sum()) and cost >= 1


def test_a_rule_still_asks_after_episodes_that_the_person_played(tab, tmp_path):
    options = "play.scripted_level:make", "--novice", "play.scripted_level:at_random", "--pace", 64
    with page_of(tab, tmp_path / "first", *options) as page:
        at_step(page, 1)
        assert "has not learned yet" in text(page, "#reason")
        assert text(page, "#confidence-now") == "max_prob 0.143"  # Not the rule's own score.
        click(page, "Take over")
        for episode in range(1, 11):
            walk_to_the_goal(page, episode)
    assert saved(tmp_path / "first").successes.tolist() == [True] * 10

    rule = tmp_path / "first" / "learned.rule"
    assert HelpRule.load(rule).conditions[0].score.experience.episodes == 10
    with page_of(tab, tmp_path / "second", *options, "--rule", rule) as page:
        until(page, "state.turn")
        type_keys(page, "t")
        until(page, "state.driving && state.turn")
        type_keys(page, "ArrowUp")
        until(page, "state.totals.steps")
    assert saved(tmp_path / "second").seeds[0] not in saved(tmp_path / "first").seeds

    team = make, at_random, PlannerExpert(), HelpRule.load(rule)
    later = evaluate(*team, cost=0.02, seeds=range(8), record=True).episodes
    assert len(set(later.episode[later.asked])) >= 5 and later.successes.sum() >= 5


def test_ctrl_c_saves_and_a_second_play_is_kept_out_of_the_folder(tab, tmp_path, capsys):
    with (
        playing_in_a_process("CliffWalking-v1", "--out", tmp_path) as (process, url),
        browsing(tab, url) as page,
    ):
        at_step(page, 1)
        with pytest.raises(FileExistsError, match="Another play is saving"):
            run("CliffWalking-v1", "--out", tmp_path)
        type_keys(page, "ArrowUp")
        at_step(page, 2)
        process.send_signal(signal.SIGINT)
        until(page, "document.querySelector('#headline').textContent == 'Play is over'")
        output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "") and f"--resume {tmp_path}" in output
    assert saved(tmp_path).actions.tolist() == [0] and lessons(tmp_path) == 1
    with pytest.raises(FileExistsError, match="Go on with that play with --resume"):
        run("CliffWalking-v1", "--out", tmp_path)
    assert "http" not in capsys.readouterr().err


def test_a_crash_is_shown_and_loses_no_answer(tab, tmp_path):
    options = "play.scripted_level:make_fragile", "--rule", "always"
    with pytest.raises(ZeroDivisionError), page_of(tab, tmp_path, *options) as page:
        at_step(page, 1)
        type_keys(page, "ArrowUp", "ArrowUp", "ArrowLeft")
        until(page, "document.querySelector('#headline').textContent == 'The program has crashed'")
    assert saved(tmp_path).actions.tolist() == [FORWARD] * 2 and lessons(tmp_path) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rule", "learned"], "no rule file learned. Did you mean 'learning'"),
        (["--out", "file"], "it is a file. Give another folder"),
        (["--out", "file/under"], "Give another folder"),
        (["--cost", -1], "cost"),
        (["--pace", 0], "pace must be"),
        (["--expert-timeout", 0], "expert_timeout must be"),
        (["--action-name", "one"], "needs 2 action names"),
        (["--novice", "play.scripted_level:torque"], "CartPole|logits|action"),
        (["--novice-frame-stack", 4], "Give --novice"),
        (["--port", 70_000], "Cannot listen"),
        (["--resume", "nowhere"], "There is no play in nowhere"),
        (["--resume", "old", "--out", "new"], "Leave out --out"),
        (["--resume", "old"], "other observations or actions"),
        (["--resume", "damaged"], "play.json is damaged"),
        (["--resume", "newer"], "Upgrade"),
    ],
    ids=str,
)
def test_a_bad_option_is_named_before_any_address_or_file(
    options, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("mine")
    for name, notes in (("old", None), ("damaged", "{"), ("newer", '{"version": 2}')):
        shutil.copytree(EXAMPLE, name)
        if notes:
            Path(name, "play.json").write_text(notes)
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    with pytest.raises((ValueError, OSError), match=message):
        run("CartPole-v1", *options)
    assert "http" not in capsys.readouterr().err and not list(Path().glob("runs/play/*"))
    files = [path for path in Path().rglob("*.*") if path.is_file() and path.name != ".lock"]
    assert {path: path.read_bytes() for path in files} == before


@pytest.mark.parametrize("has_notes", [True, False])
def test_a_saved_play_goes_on_even_with_only_a_recording(tab, tmp_path, has_notes):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    options = ["--resume", tmp_path, "--seeds", "0:3", "--rule", "always"]
    if not has_notes:
        for name in ("play.json", "taught.apprentice"):
            (tmp_path / name).unlink()
        options.append("CliffWalking-v1")
    with playing(*options) as url, browsing(tab, url) as page:
        assert until(page, "state.turn")["taught"] == 3
        type_keys(page, "ArrowDown")
        until(page, "state.totals.steps")
    assert Episodes.load(EXAMPLE / "played.episodes").actions.tolist() == [0, 1, 1]
    assert saved(tmp_path).actions.tolist() == [0, 1, 1, 2] and saved(tmp_path).seeds == [0, 1]


def test_a_novice_that_needs_masks_is_given_the_envs(tab, tmp_path):
    options = "play.scripted_level:Masked", "--novice", "play.scripted_level:Indifferent", "--teach"
    with page_of(tab, tmp_path, *options, "--rule", "never", "--pace", 64) as page:
        until(page, "state.totals.steps > 10")
    assert set(saved(tmp_path).actions.tolist()) == {RIGHT}
