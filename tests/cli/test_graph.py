import os
import subprocess
import sys

import pytest

TEAM = """
from batonpass import Agent
from batonpass_patterns import Router
print("loading")
team = Router(Agent("lead"), [Agent("[red]退款")])
"""


def graph(tmp_path, *options, encoding):
    (tmp_path / "team.py").write_text(TEAM, encoding="utf-8")
    command = [sys.executable, "-m", "batonpass.cli", "graph", "team.py", *options]
    env = {**os.environ, "PYTHONIOENCODING": encoding}
    return subprocess.check_output(command, cwd=tmp_path, env=env).decode()


def test_a_team_without_a_model_is_drawn_as_a_tree(tmp_path):
    assert graph(tmp_path, encoding="utf-8").splitlines() == [
        "Router lead",
        "├── lead (entry)",
        "│     route → [red]退款",
        "└── [red]退款",
    ]


@pytest.mark.parametrize(
    ("format", "start"), [("mermaid", "flowchart"), ("dot", "digraph"), ("svg", "<svg")]
)
def test_piped_formats_hold_only_the_diagram_in_utf8(tmp_path, format, start):
    source = graph(tmp_path, "--format", format, encoding="cp1252")
    assert source.startswith(start) and "退款" in source
