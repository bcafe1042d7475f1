import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore::coordination.CalibrationWarning")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("builtins.input", lambda _: "0")
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


def test_command_line_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = "".join(blocks(ROOT / "docs" / "command-line.md", "sh")).replace("\\\n", "")
    for line in script.splitlines():
        status, _, errors = run(capsys, *shlex.split(line)[1:])
        assert status == 0, errors
    assert {"novice.zip", "help.rule", "diagnosis.png"} <= {p.name for p in tmp_path.iterdir()}


@pytest.fixture(autouse=True)
def pages_share_their_novices(monkeypatch):
    from trained import trained_once

    monkeypatch.setattr("coordination.training.train_novice", trained_once)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_generated_reference_has_everything_public(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    reference = (tmp_path / "api.html").read_text("utf-8")
    packages = [
        f"coordination.{path.name}" for path in (ROOT / "src" / "coordination").glob("[a-z]*/")
    ]
    for module in map(importlib.import_module, ["coordination", *packages]):
        for name in getattr(module, "__all__", []):
            assert hasattr(module, name)
            assert f'id="{module.__name__}.{name}"' in reference, name
