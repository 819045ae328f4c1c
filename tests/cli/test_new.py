import os
import subprocess
import sys
from pathlib import Path

import pytest

from batonpass import call, say, transfer
from tests.support.endpoint import Endpoint


def test_the_new_team_answers_offline(batonpass):
    assert batonpass("new", "my/desk").code == 0
    assert "--model" in batonpass("run", "my/desk/team.py", "hello").out
    assert "$39.90" in batonpass("run", "my/desk/team.py", "Refund order 1042").out
    assert "no order 7" in batonpass("run", "my/desk/team.py", "Refund order 7").out


def test_the_new_team_switches_to_an_llm(batonpass):
    batonpass("new", ".")
    with Endpoint([say("from the LLM")]) as endpoint:
        ran = batonpass("run", "team.py", "hi", "--model", "m", "--base-url", endpoint.url)
    assert ran.out == "from the LLM\n"


def test_the_new_team_chats_with_claude(batonpass, monkeypatch):
    batonpass("new", ".")
    replies = [transfer("billing"), call("find_order", order_id="1042"), say("It cost $39.90.")]
    with Endpoint(replies, dialect="claude") as endpoint:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", endpoint.root)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
        ran = batonpass("chat", "team.py", "--model", "anthropic:claude-sonnet-4-6", stdin="1042\n")
    assert ran.code == 0 and "It cost $39.90." in ran.out


@pytest.mark.parametrize(("name", "by_option"), [("mistral:7b", False), ("anthropic:x", True)])
def test_other_names_with_a_colon_go_to_the_openai_endpoint(
    batonpass, monkeypatch, name, by_option
):
    batonpass("new", ".")
    with Endpoint([say("Hi")]) as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        batonpass(
            "run", "team.py", "hi", "--model", name, *["--base-url", endpoint.url] * by_option
        )
    assert endpoint.requests[0].body["model"] == name


def test_the_new_projects_tests_pass(batonpass):
    batonpass("new", "desk")
    command = [sys.executable, "-m", "pytest", "-q"]
    ran = subprocess.run(command, cwd="desk", capture_output=True, text=True)
    assert "3 passed" in ran.stdout, ran.stdout


def test_the_proof_fails_once_the_rule_is_not_enforced(batonpass):
    batonpass("new", ".")
    assert batonpass("check", "team.py").code == 0
    team = Path("team.py")
    team.write_text(team.read_text().replace(", rules=rules", ""))
    assert batonpass("check", "team.py").code == 1


def test_nothing_is_written_if_any_file_is_in_the_way(batonpass):
    Path("README.md").write_text("mine")
    assert "already has README.md" in batonpass("new", ".").error
    assert "it is a file" in batonpass("new", "README.md").error
    assert (os.listdir(), Path("README.md").read_text()) == (["README.md"], "mine")
