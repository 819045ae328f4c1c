from batonpass import Agent, Evidence, Finding, call, transfer
from batonpass_patterns import Handoff, Supervisor
from tests.support.play import A, B, Play, recorder

FINDING = Finding(
    conclusion="Late", evidence=[Evidence(claim="Left Monday", source="log")], uncertainty="Some"
)
JSON = FINDING.model_dump_json()


def test_only_the_final_answer_is_validated_and_transfers_stay_available():
    agent = Agent("a", output=Finding, tools=[recorder()[0]], instructions="Look.")
    play = Play(
        Handoff(agent, [B]), {"a": [call("lookup"), "It is late.", f"```json\n{JSON}\n```"]}
    )
    result = play()
    assert (result.output, result.reply, play.to_user) == (FINDING, JSON, JSON)
    assert play.tools("a") == ["lookup", "transfer_to_agent"]
    assert play.seen("a")[0][1].startswith("Look.") and '"conclusion"' in play.seen("a")[0][1]
    assert "only JSON" in play.seen("a")[-1][1]


def test_retries_are_bounded():
    result = Play(Agent("a", output=Finding), {"a": ["{}"] * 9})()
    assert (result.status, result.usage.model_calls, result.output) == ("failed", 3, None)
    assert "conclusion: Field required" in result.reason


def test_a_finding_reaches_the_lead_intact_and_a_forwarded_one_is_the_output():
    member = Agent("b", output=Finding)
    play = Play(Supervisor(A, [member]), {"a": [transfer("b"), "ok"], "b": [JSON]})
    assert (play().output, Finding.model_validate_json(play.results("a")[0])) == (None, FINDING)
    assert (
        Play(
            Supervisor(A, [member], forward="always"), {"a": [transfer("b")], "b": [JSON]}
        )().output
        == FINDING
    )
