from importlib.metadata import version
from pathlib import Path

import pytest

from batonpass import say
from tests.support.command_line import DESK, write_team
from tests.support.endpoint import Endpoint, Raw

ECHO = 'team = Agent("echo", model=FunctionModel(lambda request: request.user_text))'


@pytest.mark.parametrize("spec", ["app/desk.py", "app/desk.py:team", "app.desk", "app.desk:team"])
def test_a_team_is_a_file_or_a_module(batonpass, spec):
    write_team(ECHO, "app/desk.py")
    assert batonpass("run", spec, "hello").out == "hello\n"


@pytest.mark.parametrize("path", ["my desk:2/my-team.py", "json.py", "a.b/desk.v2.py"])
def test_a_file_may_have_any_name(batonpass, path):
    assert batonpass("run", write_team(ECHO, path), "hello").out == "hello\n"


def test_a_file_imports_its_neighbours_and_the_working_directory(batonpass):
    write_team("A = 'near'", "app/neighbour.py")
    write_team("B = 'far'", "at_the_top.py")
    source = """
        from neighbour import A
        from at_the_top import B
        team = Agent("a", model=FunctionModel(lambda request: A + B))
    """
    assert batonpass("run", write_team(source, "app/team.py"), "hi").out == "nearfar\n"


def test_a_file_in_a_package_can_import_relatively(batonpass):
    write_team("", "src/app/__init__.py")
    write_team(ECHO, "src/app/agents.py")
    write_team("from .agents import team", "src/app/main.py")
    assert batonpass("run", "src/app/main.py", "hello").out == "hello\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("team = (", "team.py, line 3: SyntaxError: '(' was never closed"),
        ("def f():\n    return 1 / 0\nf()", "team.py, line 4: ZeroDivisionError: division by zero"),
        ("import not_installed", "line 3: ModuleNotFoundError: No module named 'not_installed'"),
        ("import json\njson.loads('')", "team.py, line 4: JSONDecodeError"),
        ("raise ValueError('two\\nlines')", "line 3: ValueError: two lines"),
        ("team = Router(Agent('a'), [Agent('billing')], fallback='biling')", "line 3: Router 'a'"),
        ("teams = Agent('a')", "defines no 'team'. Did you mean 'teams'?"),
        ("x = 1", "defines no 'team'. Define it there"),
        ("team = [Agent('a')]", "is a list, not a team"),
        ("team = Agent('a')", "no model for 'a'. Pass --model NAME"),
    ],
)
def test_a_fault_in_the_file_is_one_line_that_says_where(batonpass, source, expected):
    assert expected in batonpass("run", write_team(source), "hi").error


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("nowhere.py", "no Python file or module 'nowhere.py'"),
        ("no.such:team", "no Python file or module 'no.such'"),
        ("", "no Python file or module ''"),
        ("app/", "Did you mean app/team.py?"),
        ("app", "Did you mean app/team.py?"),
        ("app/team", "Did you mean app/team.py?"),
    ],
)
def test_a_wrong_path_is_one_line(batonpass, spec, expected):
    write_team(ECHO, "app/team.py")
    assert expected in batonpass("run", spec, "hi").error


def test_a_runner_keeps_its_settings_beside_the_options(batonpass):
    source = """
        agent = Agent("a", instructions=lambda ctx: ctx.deps)
        team = Runner(agent, model=FunctionModel(str), deps_factory=lambda id: f"deps of {id}")
    """
    with Endpoint([say("from the LLM")]) as endpoint:
        llm = ["--model", "m", "--base-url", endpoint.url]
        ran = batonpass("run", write_team(source), "hi", *llm, "--db", "a.db", "-c", "c1")
    assert ran.out == "from the LLM\n"
    assert endpoint.requests[0].messages[0]["content"] == "deps of c1"


def test_an_agent_with_its_own_model_keeps_it(batonpass):
    source = """
        lead = Agent("lead", model=FunctionModel(lambda request: transfer("member")))
        team = Router(lead, [Agent("member")])
    """
    with Endpoint([say("from the LLM")]) as endpoint:
        ran = batonpass("run", write_team(source), "hi", "--model", "m", "--base-url", endpoint.url)
    assert (ran.out, len(endpoint.requests)) == ("from the LLM\n", 1)


def test_the_support_desk_switches_to_the_llm(batonpass):
    with Endpoint([say("from the LLM")]) as endpoint:
        ran = batonpass("run", DESK, "hi", "--model", "m", "--base-url", endpoint.url)
    assert ran.out == "from the LLM\n"
    assert "rule-based" not in ran.err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--model", "m"], "--model would change nothing"),
        (["--base-url", "http://127.0.0.1/v1"], "--base-url needs --model"),
        (["--db", "mysql://me:secret@127.0.0.1/x"], "--db takes a SQLite file's path"),
        (["--db", "no/such/folder.db"], "does not exist"),
    ],
)
def test_an_option_that_cannot_work_is_refused(batonpass, options, expected):
    error = batonpass("run", write_team(ECHO), "hi", *options).error
    assert expected in error
    assert "secret" not in error


def test_a_file_that_is_no_database_is_left_alone(batonpass):
    before = Path(write_team(ECHO)).read_bytes()
    assert "not a batonpass store" in batonpass("run", "team.py", "hi", "--db", "team.py").error
    assert Path("team.py").read_bytes() == before


def test_the_advice_on_a_missing_key_works_from_a_shell(batonpass, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "the-key")
    with Endpoint([Raw({"error": {"message": "No."}}, 401), say("Let in.")]) as endpoint:
        command = ("run", DESK, "hi", "--model", "m", "--base-url", endpoint.url)
        refused = batonpass(*command)
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        assert batonpass(*command).out == "Let in.\n"
    assert "Set OPENAI_BASE_URL to its URL and OPENAI_API_KEY to its key" in refused.err
    assert "warning" not in refused.err
    sent = [request.headers.get("authorization") for request in endpoint.requests]
    assert sent == [None, "Bearer the-key"]


def test_version_is_the_installed_one(batonpass):
    ran = batonpass("--version")
    assert (ran.code, ran.out) == (0, f"batonpass {version('batonpass')}\n")
