import os
import subprocess
import sys

TESTS = """
import sys

def test_nothing_is_imported():
    assert not {"batonpass", "pydantic"} & set(sys.modules)

def run(model):
    from batonpass import Agent, Runner
    from batonpass_patterns import Handoff
    return Runner(Handoff(Agent("a"), [Agent("b")]), model=model).run_sync("Hello.")

def test_traces(scripted_model, assert_trace):
    from batonpass import transfer
    result = run(scripted_model({"a": [transfer("b")], "b": ["Done."]}))
    assert_trace(result, "a", "b", "user")
    assert_trace(result, ..., "b", ...)
    assert_trace(result, "a", "user")

def test_leftovers(scripted_model):
    run(scripted_model({"a": ["Done.", "And more."]}))

def test_proofs(assert_proved):
    from batonpass import Agent
    from batonpass.rules import only_replies
    from batonpass_patterns import Handoff
    assert assert_proved(Agent("a"), [only_replies("a")]).states
    assert_proved(Handoff(Agent("a"), [Agent("b")]), [only_replies("a")])

def test_dead_end(assert_proved):
    from batonpass import Agent
    from batonpass_patterns import Handoff
    team = Handoff(Agent("a"), [Agent("b"), Agent("c")], edges={"a": ["b", "c"]})
    assert_proved(team, stays_possible=["c"])
"""


def test_fixtures_cost_nothing_until_used_and_fail_in_words(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "pytest_batonpass", "-q", "--tb=short"],
        cwd=tmp_path,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert "3 failed, 2 passed, 1 error" in ran.stdout
    for words in (
        "expected: a → user",
        "got: a → b → user",
        "left over: 1 for 'a'",
        "2. a hands over to b.",
        "def test_only_replies_a(runner, rules):",
        "def test_stays_possible_c(runner, rules):",
    ):
        assert words in ran.stdout
