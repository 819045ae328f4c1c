"""Views that are too long for the model, and summaries that go by size or fail."""

import json
import random
import re
from dataclasses import asdict

import pytest

import batonpass as bp
from batonpass import Agent, FunctionModel, Limits, Reply, Summary, ToolCall, call, say
from batonpass.core.log.records import Native
from batonpass.models.errors import ContextOverflow, ReplyCutOff
from batonpass_patterns import Sequential, Supervisor
from tests.support.play import Play

HUGE = "START " + "row\n" * 45_000 + " END"
ROOMY = Limits(model_calls=1000, tool_calls=2000, steps_per_visit=200)
POLICIES = {
    "default": None,
    "tools": bp.Shared(tools=True),
    "isolated": bp.Isolated(),
    "window": bp.Window(50),
    "summary": Summary(after=6, keep=2),
    "tokens": Summary(tokens=1_000_000),
    "packet": bp.Packet(),
    "filter": lambda event: True,
}


def characters(request):
    return len(json.dumps([asdict(spec) for spec in request.tools])) + sum(
        len(message.text)
        + sum(len(each.name + each.arguments) for each in message.calls)
        + sum(len(file.url) for file in message.attachments)
        + len(message.native.data if message.native else "")
        for message in request.messages
    )


def words(request):
    return "\n".join(m.text + "".join(c.arguments for c in m.calls) for m in request.messages)


def is_summary(request):
    return request.messages[0].text == Summary().instructions


class Bounded(Play):
    """Plays with a model that answers by `respond`, and refuses over `context` characters."""

    def __init__(self, team, respond, context=20_000):
        self.taken, self.refused = [], []

        def bounded(request):
            self.model.requests.append(request)
            if characters(request) > context:
                self.refused.append(request)
                raise ContextOverflow("too long")
            self.taken.append(request)
            return respond(request)

        super().__init__(team, {}, limits=ROOMY)
        self.runner = self.runner.replace(model=FunctionModel(bounded))


async def fetch(size: int = 0, text: str = "", label: str = "") -> str:
    return label + (HUGE if size < 0 else "x" * size)


OVERSIZED = {
    "result": ("Go", call("fetch", size=-1)),
    "arguments": ("Go", call("fetch", text=HUGE)),
    "words beside a call": ("Go", say(HUGE) + call("fetch")),
    "many results": ("Go", Reply(calls=(ToolCall("fetch", '{"size": 300}'),) * 150)),
    "user message": (HUGE, None),
    "attachment": (bp.Send("Go", [bp.Attachment.from_bytes(HUGE.encode(), "text/plain")]), None),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", OVERSIZED)
def test_an_oversized_input_is_cut_with_a_note_and_the_conversation_goes_on(policy, kind):
    message, reply = OVERSIZED[kind]

    def respond(request):
        return reply if reply and request.messages[-1].text == "Go" else "Fine."

    play = Bounded(Agent("a", tools=[fetch], context=POLICIES[policy]), respond)
    assert [play(text).reply for text in ("Hi", message)] == ["Fine."] * 2
    assert 1 <= len(play.refused) <= 6
    assert "left out" in words(play.taken[-1])
    if message == "Go":
        assert "Go" in [each.text for each in play.taken[-1].messages]
    play.restart()
    play.refused.clear()
    assert [play(f"Hello {n}").reply for n in range(4)] == ["Fine."] * 4
    assert [request for request in play.refused if not is_summary(request)] == []
    assert play.taken[-1].messages[-1].text == "Hello 3"


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("pattern", ["supervisor", "tool", "workflow"])
def test_an_oversized_answer_of_a_member_is_cut_and_stays_quoted(policy, pattern):
    def respond(request):
        if request.agent == "member":
            return HUGE
        if pattern == "workflow" or request.messages[-1].text != "Go":
            return "Fine."
        return call("member", task="Write") if pattern == "tool" else bp.transfer("member", "Write")

    lead, member = Agent("lead", context=POLICIES[policy]), Agent("member")
    options = {"mode": "tool"} if pattern == "tool" else {}
    team = Supervisor(lead, [member], **options)
    play = Bounded(Sequential([member, lead]) if pattern == "workflow" else team, respond)
    assert [play("Go").reply for _ in range(3)] == ["Fine."] * 3
    if (pattern, policy) != ("workflow", "packet"):
        first = next(request for request in play.taken if "START" in words(request))
        (cut,) = [message.text for message in first.messages if "START" in message.text]
        assert cut.endswith(" END") and "characters are left out" in cut
        if pattern == "workflow":
            assert all(line.startswith(">") for line in cut.splitlines()[1:])


def test_a_cut_says_how_much_is_missing_and_spares_the_log_and_what_comes_later():
    play = Bounded(Agent("a"), lambda request: "Fine.")
    for text in ("Hi", HUGE, "y" * 6000):
        play(text)
    first, _, cut, _, later = (message.text for message in play.taken[-1].messages)
    start, count, end = re.split(r" \[Cut here: ([\d,]+) characters are left out.\] ", cut)
    assert len(start + end) + int(count.replace(",", "")) == len(HUGE)
    assert HUGE.startswith(start) and HUGE.endswith(end) and len(cut) > 10_000
    assert (first, later) == ("Hi", "y" * 6000)
    assert play.of("user_message")[1].text == HUGE
    assert [bool(event.cut_to) for event in play.of("model_replied")] == [False, True, False]


def test_oversized_reasoning_is_not_sent_back():
    thought = say("Fine.") + Reply(native=Native(origin="m", data=HUGE))
    play = Bounded(Agent("a"), lambda request: thought)
    play("One")
    assert play("Two").reply == "Fine."
    assert [message.text for message in play.taken[-1].messages] == ["One", "Fine.", "Two"]


def test_many_small_messages_lose_the_oldest():
    play = Bounded(Agent("a"), lambda request: "Fine.", context=2000)
    assert {play(f"{n} " + "z" * 100).reply for n in range(25)} == {"Fine."}
    texts = [message.text for message in play.taken[-1].messages]
    assert re.fullmatch(r"\[\d+ earlier messages are left out for lack of room.\]", texts[0])
    assert texts[-1].startswith("24 ") and texts[-3].startswith("23 ")


def test_a_model_that_refuses_every_size_fails_soon_and_nothing_stays_cut():
    play = Bounded(Agent("a"), lambda request: "Fine.", context=0)
    assert play("x" * 1_000_000).status == "failed"
    assert len(play.refused) <= 12
    play.restart(model=FunctionModel(lambda request: str(len(request.messages[0].text))))
    assert play("Again").reply == "1000000"


def cut_off(request):
    error = ReplyCutOff("cut")
    error.usage = bp.Tokens(input=7, output=3)
    raise error


def overflowing(request):
    raise ContextOverflow("too long")


@pytest.mark.parametrize(
    "summarise", [cut_off, overflowing, lambda _: " ", lambda _: call("fetch"), lambda _: 1 / 0]
)
def test_a_summary_that_keeps_failing_is_tried_ever_more_seldom_and_loses_nothing(summarise):
    policy = Summary(after=4, keep=2, model=FunctionModel(summarise))
    play = Bounded(Agent("a", context=policy), lambda request: "Fine.")
    for n in range(20):
        assert play(f"m{n}").reply == "Fine."
        play.restart()
    failures = play.of("summarised")
    assert [event.turn for event in failures] == [3, 4, 6, 10, 18]
    assert all(event.error for event in failures)
    assert summarise is not cut_off or failures[0].usage.input == 7
    assert len(play.taken[-1].messages) == 39


def test_a_failed_summary_leaves_the_last_good_one_and_the_next_builds_on_it():
    agent = Agent("a", context=Summary(after=2, keep=0))
    play = Play(agent, {"a": ["r0", "S1", "r1", OSError("down"), "r2", "S2", "r3"]})
    assert [play(f"m{n}").reply for n in range(4)] == ["r0", "r1", "r2", "r3"]
    assert all(text in play.text("a", i) for text in ("S1", "m1", "r1") for i in (-3, -2))
    assert [text for _, text in play.seen("a")][1:] == ["m3"]


def remembering(request):
    """A summary that keeps every label."""
    return " ".join(dict.fromkeys(re.findall(r"<\w+>", words(request)))) or "Nothing."


def test_a_backlog_that_overflows_the_summariser_is_summarised_in_parts():
    play = Bounded(Agent("a"), lambda request: "Fine.", context=10**6)
    for n in range(12):
        play(f"<{n}> " + "x" * 3000)

    def summarise(request):
        return overflowing(request) if characters(request) > 10_000 else remembering(request)

    policy = Summary(after=2, keep=0, model=FunctionModel(summarise))
    play.restart(team=Agent("a", context=policy))
    assert play("One").usage.model_calls == 4
    play("Two")
    assert remembering(play.taken[-1]) == " ".join(f"<{n}>" for n in range(12))
    assert characters(play.taken[-1]) < 500


def worker(sizes, summarise=remembering):
    """Fetches each of `sizes` for each task, labelled with the task and the step."""
    steps = {}

    def respond(request):
        if is_summary(request):
            return summarise(request)
        job = request.task or request.user_text
        if request.agent == "lead":
            asked = request.messages[-1].role == "user"
            return call("a", task="red") + call("a", task="blue") if asked else "Done."
        step = steps[job] = steps.get(job, -1) + 1
        if step == len(sizes):
            return "Done."
        return call("fetch", size=sizes[step], label=f"<{job[:4]}{step}>")

    return respond


@pytest.mark.parametrize("size", [600, 5000, 150_000])
def test_a_turn_of_sixty_steps_keeps_every_request_under_its_tokens(size):
    agent = Agent("a", instructions="Work. " * 300, tools=[fetch], context=Summary(tokens=8000))
    play = Bounded(agent, worker([size] * 60), context=8000 * 3)
    assert (play("scan").reply, play.refused) == ("Done.", [])
    assert all("scan" in [m.text.split("user: ")[-1][:4] for m in r.messages] for r in play.taken)
    assert remembering(play.taken[-1]) == " ".join(f"<scan{n}>" for n in range(60))
    assert 1 <= len(play.of("summarised")) <= {600: 3, 5000: 30, 150_000: 60}[size]
    assert ("left out" in "".join(map(words, play.taken))) == (size == 150_000)


@pytest.mark.parametrize("isolated", [True, False])
def test_parallel_members_each_keep_their_own_task_and_summary_under_their_tokens(isolated):
    member = Agent("a", tools=[fetch], context=Summary(tokens=4000, isolated=isolated))
    team = Supervisor(Agent("lead"), [member], mode="tool")
    play = Bounded(team, worker([3000] * 60), context=4000 * 3)
    assert (play("The secret").reply, play.refused) == ("Done.", [])
    for task, other in (("red", "blue"), ("blue", "red")):
        own = [request for request in play.taken if request.task == task]
        assert len(own) == 61
        for request in own:
            assert any(message.text.endswith(task) for message in request.messages)
            assert other not in words(request)
            assert ("The secret" in words(request)) != isolated
        assert remembering(own[-1]) == " ".join(f"<{task}{n}>" for n in range(60))


def test_a_summary_from_one_branch_hides_nothing_of_its_sibling_from_a_later_turn():
    member = Agent("a", tools=[fetch], context=Summary(tokens=4000))
    team = Supervisor(Agent("lead"), [member], mode="tool")
    play = Bounded(team, worker([3000] * 6))
    play("Go")
    play.restart(team=member)
    play("next")
    seen = set(remembering(play.taken[-1]).split())
    assert seen == {f"<{task}{n}>" for task in ("red", "blue", "next") for n in range(6)}


def test_an_isolated_members_summary_does_not_reach_its_next_task():
    member = Agent("a", tools=[fetch], context=Summary(tokens=2000, isolated=True))
    play = Bounded(member, worker([2000] * 6))
    play("one")
    play("two")
    assert remembering(play.taken[-1]) == " ".join(f"<two{n}>" for n in range(6))


@pytest.mark.parametrize("seed", range(30))
def test_every_request_fits_whatever_the_sizes_and_the_summaries(seed):
    draw = random.Random(seed)
    tokens = draw.choice([600, 2000, 10_000])
    sizes = [int(10 ** draw.uniform(0, 5)) for _ in range(12)]
    ways = [remembering, cut_off, words, lambda _: "a\n" * 100_000]
    respond = worker(sizes, lambda request: draw.choice(ways)(request))
    policy = Summary(keep=draw.randrange(20), tokens=tokens)
    play = Bounded(Agent("a", tools=[fetch], context=policy), respond, context=tokens * 3)
    for turn in range(3):
        text = f"job{turn} " + "m" * int(10 ** draw.uniform(0, 5))
        play.taken.clear()
        assert (play(text).reply, play.refused) == ("Done.", [])
        for request in play.taken:
            if not is_summary(request) and len(text) < tokens:
                assert text in [message.text for message in request.messages]
        play.restart()
