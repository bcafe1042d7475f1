"""The command `play`: a person is the expert, in the browser."""

import itertools
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from coordination import Apprentice, Episodes, HelpRule
from coordination._files import user_path
from coordination._names import find_agent
from coordination._numbers import read_seeds
from coordination.cli import _options as o
from coordination.play import ClosedError, Controls, Folder, Game, WebExpert
from coordination.rollouts import env_maker
from coordination.rules import ExactStall

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
# Grids give a frame rate of up to this, only so that a video of them can be followed.
_FASTEST_GRID = 10
# With less, an apprentice's first few lessons can make it so sure that it never learns more.
_SURE = 0.93
_STUCK_STEPS = 4
# These options are for one sitting. `--resume` brings back the others.
_NOT_RESUMED = ("resume", "out", "seeds", "port", "browser")


@contextmanager
def _closing_on_signals(person: WebExpert) -> Iterator[None]:
    """Ctrl-C closes the page, which ends play between two steps. A second one acts at once."""

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        restore()
        threading.Thread(target=person.close).start()

    handlers = {number: signal.signal(number, stop) for number in _STOP_SIGNALS}
    try:
        with suppress(ClosedError):
            yield
    finally:
        restore()


def _take_saved_options(context: Context, resume: Path | None) -> Path | None:
    if resume is not None:
        folder = Folder(resume, resume=True)
        rule = {"rule": str(folder.rule)} if folder.rule.exists() else {}
        context.default_map = folder.options | rule
    return resume


def _options_to_save(given: dict[str, Any]) -> dict[str, Any]:
    """With whole paths, so that play can be resumed from another directory."""
    options = {k: v for k, v in given.items() if k not in _NOT_RESUMED and v not in (None, ())}
    found = {text: find_agent(text, Path.cwd(), "novice") for text in options.get("novice", ())}
    paths = {text: each.resolve() for text, each in found.items() if isinstance(each, Path)}
    options["novice"] = [paths.get(text, text) for text in options.get("novice", ())]
    if "novice_normalize" in options:
        options["novice_normalize"] = user_path(options["novice_normalize"]).resolve()
    return options


def _unsure_or_stuck() -> HelpRule:
    """The learning rule would try whole episodes without asking, which wastes a teacher's time."""
    return HelpRule.any_of(
        HelpRule("confidence", _SURE), HelpRule(ExactStall(), 0.5 - _STUCK_STEPS)
    )


def _apprentice(novice: Any, folder: Folder) -> Apprentice:
    if folder.apprentice.exists():
        return Apprentice.load(folder.apprentice, novice)
    apprentice = novice if isinstance(novice, Apprentice) else Apprentice(novice)
    if folder.episodes.exists() and (played := Episodes.load(folder.episodes)).answered.any():
        return apprentice.fit(played)
    return apprentice


def play(
    context: Context,
    env: o.Env,
    novice: Annotated[
        list[str] | None,
        Option(
            help="An SB3 zip or Zoo folder that you trust, or module:name. Repeat for an ensemble.",
            show_default="teach from nothing",
        ),
    ] = None,
    teach: Annotated[
        bool, Option("--teach", help="The novice becomes an apprentice, and learns what you do.")
    ] = False,
    resume: Annotated[
        Path | None,
        Option(
            help="Go on with the play in this folder, which you trust: its options, rule, "
            "apprentice and recording.",
            is_eager=True,
            callback=_take_saved_options,
        ),
    ] = None,
    real_time: Annotated[
        bool | None,
        Option(
            "--real-time/--turn-based",
            help="In real time the env does not wait, and holding a key takes over.",
            show_default="real time when teaching, but not on grids",
        ),
    ] = None,
    rule: Annotated[
        str | None,
        Option(
            help="'learning', 'always', 'never' or a rule file, such as a learned one.",
            show_default="learning; when teaching, ask if unsure or stuck",
        ),
    ] = None,
    cost: Annotated[float, o.real("Of each request, in the env's reward.")] = 0.02,
    switch_cost: o.SwitchCost = 0.0,
    success_return: o.SuccessReturn = None,
    expert_timeout: Annotated[
        float | None, o.real("Seconds to answer in.", show_default="no limit")
    ] = None,
    seeds: Annotated[
        str | None,
        Option(
            help="One for each episode: START:STOP (without STOP), or 3,5,8.",
            show_default="new ones, without end",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The folder to save in.", show_default="new in runs/play")
    ] = None,
    pace: Annotated[
        float | None,
        o.real("Steps a second while the novice acts.", show_default="4, or the env's frame rate"),
    ] = None,
    action_name: Annotated[
        list[str] | None, Option(help="Repeat it to name each action, in order.")
    ] = None,
    port: Annotated[int, o.whole("On 127.0.0.1; 0 takes a free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
    score: Annotated[
        list[str] | None, Option(help="module:name of each score of yours that the rule uses.")
    ] = None,
    novice_normalize: o.Normalize = None,
    novice_frame_stack: o.FrameStack = None,
) -> None:
    """Be the expert yourself, or teach an agent, on a local page. Ctrl-C saves and stops."""
    if resume and out and user_path(resume).resolve() != user_path(out).resolve():
        raise ValueError("--resume goes on in its own folder. Leave out --out.")
    if not novice and (novice_normalize or novice_frame_stack):
        raise ValueError("There is no novice to normalize or stack frames for. Give --novice.")
    levels = itertools.count(secrets.randbits(30)) if seeds is None else read_seeds(seeds)
    loaded = o.resolve_rule(rule or "learning", score)
    agent = o.resolve_novice(novice, novice_normalize, novice_frame_stack) if novice else None
    teach = teach or agent is None or isinstance(agent, Apprentice)
    with (
        closing(env_maker(o.resolve_env(env))()) as inner,
        Folder(resume or out, resume=resume is not None) as folder,
    ):
        Controls(inner, action_name or None)
        folder.options = _options_to_save(context.params)
        game = Game(
            inner,
            _apprentice(agent, folder) if teach else agent,
            _unsure_or_stuck() if teach and rule is None else loaded,
            levels,
            folder,
            cost=cost,
            switch_cost=switch_cost,
            timeout=expert_timeout,
            success_return=success_return,
        )
        frame_rate = inner.metadata.get("render_fps") or 0
        if real_time is None:
            real_time = teach and frame_rate > _FASTEST_GRID
        if pace is None:
            pace = frame_rate if real_time and frame_rate else 4.0
        person = WebExpert(
            port=port,
            pace=pace,
            real_time=real_time,
            action_names=action_name or None,
            open_browser=browser,
        )
        try:
            with person, _closing_on_signals(person):
                game.run(person)
        finally:
            if folder.saved:
                print(f"Saved {', '.join(path.name for path in folder.saved)} in {folder.path}.")
                print(f"Go on with: coordination play --resume {folder.path}")
