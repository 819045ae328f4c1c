import pytest

from batonpass import Agent, Hooks, Refuse, TeamError, call, transfer
from batonpass.rules import Broken, Rule, never_transfer, only_replies
from batonpass_patterns import Handoff, Parallel, Router
from tests.support.play import A, B, C, Play, recorder


def no_secrets(**options):
    def step(state, event):
        return Broken("no") if event.type == "replied" and "secret" in event.text else state

    return Rule("no secrets", start=0, step=step, **options)


@pytest.mark.parametrize("on", [None, ["replied"]])
def test_words_that_a_rule_may_forbid_do_not_stream_to_the_user(on):
    rules = [only_replies("a"), no_secrets(on=on)]
    play = Play(A, {"a": ["a secret", "fine"]}, rules=rules)
    assert play().reply == play.to_user == "fine"


def test_an_agent_that_may_not_reply_does_not_stream_to_the_user():
    script = {"a": ["mine", transfer("b")], "b": ["B"]}
    play = Play(Handoff(A, [B]), script, rules=[only_replies("b")])
    assert play().reply == play.to_user == "B"


@pytest.mark.parametrize("rules", [[], [only_replies("a")], [no_secrets(on=["tool_started"])]])
def test_a_rule_that_reads_no_reply_lets_it_stream(rules):
    play = Play(A, {"a": ["hi"]}, rules=rules)
    play()
    assert [event.to_user for event in play.streamed if event.type == "text_delta"] == [True]


def test_a_forks_forbidden_reply_stops_the_turn_since_nobody_can_be_asked_again():
    result = Play(Parallel([A, B]), {"a": ["a secret"], "b": ["B"]}, rules=[no_secrets()])()
    assert (result.status, result.reason) == ("stopped", "a+b's reply breaks the rule no secrets")


@pytest.mark.parametrize("replies", [[call("escalate"), transfer("c")], ["words", "words"]])
def test_a_refused_transfer_names_its_rule_whether_a_tool_or_a_pattern_asked(replies):
    escalate, _ = recorder("escalate", transfer("b"), transfers=["b"])
    team, rule = (
        Router(Agent("a", tools=[escalate]), [B, C], fallback="b"),
        never_transfer("a", "b"),
    )
    play = Play(team, {"a": replies, "c": ["C"]}, rules=[rule])
    play()
    assert [(e.target, e.rule) for e in play.of("transfer_refused")] == [("b", rule.name)]


def test_a_rule_that_the_log_already_breaks_keeps_its_state():
    def step(count, event):
        return Broken("no") if "secret" in event.text else count + 1

    play = Play(A, {"a": ["a secret", "fine"]})
    play()
    play.restart(rules=[Rule("counted", start=0, step=step, on=["replied"])])
    assert play().reply == "fine"


def test_work_between_two_forbidden_replies_earns_no_other_try():
    script = {"a": ["", "a secret", call("x"), "a secret", "fine"]}
    assert Play(A, script, rules=[no_secrets()])().status == "stopped"


def test_forbidden_branches_are_reported_and_the_others_run():
    rules = [never_transfer("panel", "a"), never_transfer("panel", "b")]
    reply = Play(Parallel([A, B, C], name="panel"), {"c": ["C"]}, rules=rules)().reply
    assert [part[:10] for part in reply.split("\n\n")] == ["[a]\nFailed", "[b]\nFailed", "[c]\nC"]


def test_a_rule_cannot_name_a_pattern_that_control_only_passes_through():
    with pytest.raises(TeamError, match="no agent 'desk'"):
        Play(Handoff(A, [B], name="desk"), {}, rules=[only_replies("desk")])


def test_a_rule_cannot_listen_for_text_that_is_never_stored():
    with pytest.raises(TeamError, match="no stored event has the type 'text_delta'"):
        Play(A, {}, rules=[no_secrets(on=["text_delta"])])


def test_a_refused_reply_is_stored_with_no_words_and_an_accepted_one_with_no_problem():
    class Guard(Hooks):
        def after_model(self, ctx, reply):
            if "secret" in reply.text:
                raise Refuse("no")

    play = Play(A, {"a": ["a secret", "fine"]}, hooks=[Guard()])
    play()
    refused, accepted = play.of("model_replied")
    assert (refused.text, accepted.problem) == ("", "")
