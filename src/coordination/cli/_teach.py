"""The command `teach`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import coordination
from coordination import Episodes, Teaching
from coordination._files import check_output
from coordination._numbers import read_seeds
from coordination.cli import _options as o
from coordination.cli._output import print_json, print_table


def check_teaching_outputs(folder: Path) -> dict[str, Path]:
    """Where each part of a teaching goes, by its kind."""
    paths = {kind: folder / f"taught.{kind}" for kind in ("apprentice", "rule", "episodes")}
    paths["figure"] = folder / "learning-curve.png"
    return {kind: check_output(path, kind) for kind, path in paths.items()}


def save_teaching(taught: Teaching, paths: dict[str, Path]) -> None:
    from coordination._figures import save_figure

    taught.novice.save(paths["apprentice"])
    taught.rule.save(paths["rule"])
    taught.episodes.save(paths["episodes"])
    save_figure(taught.plot(), paths["figure"])


@o.with_setup("posterior", "workers")
def teach(
    setup: o.Setup,
    env: o.Env,
    max_expert_calls: Annotated[int, o.whole("Never call the expert more often.")] = 1000,
    novice: Annotated[
        str | None,
        Option(
            help="An SB3 zip or Zoo folder that you trust, or module:name.", show_default="none"
        ),
    ] = None,
    expert: o.Expert = "planner",
    out: Annotated[
        Path, Option(help="The folder for the apprentice, its rule, the answers and the plot.")
    ] = Path("runs/teach"),
    resume: Annotated[bool, Option("--resume", help="Go on from the answers in --out.")] = False,
    cost: o.Cost = 0.0,
    switch_cost: o.SwitchCost = 0.0,
    seeds: o.Seeds = "1000:2000",
    success_return: o.SuccessReturn = None,
    as_json: o.Json = False,
) -> None:
    """Teach a novice with the expert's answers, and choose when it is still to ask."""
    paths = check_teaching_outputs(out)
    answers = paths["episodes"]
    if answers.exists() != resume:
        raise ValueError(
            f"There is no {answers} to go on from. Leave out --resume, or give the earlier --out."
            if resume
            else f"{answers} holds answers that were paid for. Add --resume, or give another --out."
        )
    try:
        taught = coordination.teach(
            o.resolve_env(env),
            setup.novice([novice]) if novice else None,
            setup.expert(expert),
            max_expert_calls=max_expert_calls,
            seeds=read_seeds(seeds),
            cost=cost,
            switch_cost=switch_cost,
            success_return=success_return,
            episodes=Episodes.load(answers) if resume else None,
            rescue_path=answers,
            **setup.run_options(),
        )
    except BaseException as error:
        if hasattr(error, "episodes") and answers.exists():
            print(f"The answers so far are in {answers}. Go on with --resume.")
        raise
    save_teaching(taught, paths)
    if as_json:
        test = taught.test
        print_json(
            {name: getattr(taught, name) for name in ("explanation", "expert_calls", "env_steps")}
            | {"curve": [each._asdict() for each in taught.curve], "test": test and test._asdict()}
            | {"files": paths}
        )
        return
    print_table(
        "The apprentice alone, on held-out seeds",
        ("expert calls", "episodes", "return", "success rate"),
        [(m.expert_calls, m.episodes, m.mean_return, m.success_rate) for m in taught.curve],
    )
    print(f"{taught.explanation}\nSaved {', '.join(map(str, paths.values()))}.")
