import csv
import html
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from coordination.benchmark import build_report, run_benchmark

SAVED_RUN = Path(__file__).parents[1] / "data" / "run-v1"


def test_a_saved_run_of_the_first_format_still_opens(tmp_path):
    out = shutil.copytree(SAVED_RUN, tmp_path / "run")
    result = build_report(out)
    assert not result.failures
    assert [row["auc"] for row in result.summary] == pytest.approx([0, 0.5, 0.8, 0, 0.5, 0.7])
    page = result.report.read_text(encoding="utf-8")
    assert "Ask when max_logit &lt; 8" in page
    assert {source[:14] for source in re.findall(r'src="([^"]*)"', page)} == {
        "data:image/png",
        "data:image/gif",
    }
    assert (out / "figures" / "task-1-corridor-returns.pdf").read_bytes().startswith(b"%PDF")


def test_a_folder_that_is_no_run_is_named_and_left_alone(tmp_path):
    with pytest.raises(FileNotFoundError, match="not a run folder"):
        build_report(tmp_path)
    assert not list(tmp_path.iterdir())


def test_hostile_task_names_stay_text(tmp_path, write_config, no_figures):
    names = [
        "<script>alert(1)</script>",
        "=1+1",
        "../../up",
        '-a,"b"\n$x^$ {{ 7 * 7 }}',
        "@鍵",
        "+鍵",
    ]
    tasks = [{"name": name} for name in names]
    config = write_config(tmp_path / "in", *tasks, validation="true", methods=["max_logit"])
    out = tmp_path / "deep" / "out"
    page = run_benchmark(config, out).report.read_text(encoding="utf-8")
    assert "<script" not in page
    assert [html.unescape(name) for name in re.findall(r'"task-\d">([^<]*)</h2>', page)] == names
    shown = {"'" * (name[0] in "=+-@") + name for name in names}
    for table in ("summary", "episodes", "curves", "novices", "differences"):
        with (out / f"{table}.csv").open(encoding="utf-8", newline="") as file:
            assert {row["task"] for row in csv.DictReader(file)} - {""} == shown
    figures = [path.name for path in (out / "figures").iterdir()]
    assert len(figures) == len(names) and all(re.fullmatch(r"[a-z0-9-]+\.gif", f) for f in figures)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["deep", "in"]


def test_minigrid_levels_are_counted_and_drawn(tmp_path, no_figures):
    (tmp_path / "onward.py").write_text("def act(_):\n    return [0, 0, 30, 0, 0, 0, 0]\n")
    config = tmp_path / "config.yaml"
    config.write_text(
        "{seeds: 0, episodes: 24, methods: stall, validation: true, tasks: [{name: lava, "
        "train_env: MiniGrid-LavaGapS5-v0, test_env: MiniGrid-LavaGapS5-v0, novice: onward:act}]}"
    )
    page = run_benchmark(config, tmp_path / "out").report.read_text(encoding="utf-8")
    assert "<td>test</td><td>3</td>" in page
    assert "<td>in both validation and test</td><td>3</td>" in page
    steps = int(re.search(r"requests? in (\d+) steps", page)[1])
    with Image.open(tmp_path / "out" / "figures" / "task-1-lava-episode-1.gif") as gif:
        assert gif.n_frames == steps + 1
        red, green, blue = gif.convert("RGB").getpixel((164, 164))
    assert green > 200 and max(red, blue) < 120  # The goal square.
