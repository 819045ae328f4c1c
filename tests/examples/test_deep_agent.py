import json
from dataclasses import replace
from pydoc_data.topics import topics

import pytest

from batonpass import FunctionModel, Reply, Send, Shared, SQLiteStore, call, say
from batonpass.testing import ScriptedModel
from tests.support.endpoint import Endpoint

CHARACTERS_IN_A_TOKEN = 3  # As docs/reference/context.md states.


@pytest.fixture
def deep(example):
    return example("deep_agent")


def tokens(request):
    """The size of a request, counted without the engine's own estimate."""
    texts = [message.text for message in request.messages]
    texts += [made.name + made.arguments for message in request.messages for made in message.calls]
    for spec in request.tools:
        texts += [spec.name, spec.description, json.dumps(spec.parameters, separators=(",", ":"))]
    return sum(map(len, texts)) / CHARACTERS_IN_A_TOKEN


def recording(runner, respond):
    requests = []
    model = FunctionModel(lambda request: requests.append(request) or respond(request))
    return runner.replace(model=model), requests


def count(result, type, agent):
    return sum(event.type == type and event.agent == agent for event in result.events)


def test_the_sample_runs_offline(script):
    printed = script("deep_agent")
    assert printed.startswith("(Offline") and "Nothing is left to do. Files: assert-1.md" in printed


def test_a_long_turn_does_all_its_work_and_keeps_every_request_small(deep):
    longest = sorted(topics, key=lambda topic: -len(topics[topic]))[:20]
    runner, requests = recording(deep["team"], deep["offline"])
    result = runner.run_sync(" ".join(longest))

    assert result.data.todos == dict.fromkeys(longest, True)
    assert len(result.data.files) == sum(-(-len(topics[t]) // deep["PAGE"]) for t in longest)
    assert count(result, "model_replied", "lead") > 60
    assert count(result, "summarised", "lead") and count(result, "summarised", "reader")
    assert max(map(tokens, requests)) <= deep["TOKENS"]


@pytest.mark.parametrize("size", [10_000, 150_000], ids=["large", "larger than a request"])
def test_sixty_steps_with_large_results_stay_under_the_summarys_tokens(deep, size):
    def largest_request(runner):
        steps = iter([*[call("read_file", path="log")] * 60, say("Done.")])
        runner, requests = recording(runner, lambda r: next(steps) if r.tools else "Wordy. " * 9000)
        result = runner.run_sync(Send("Read it often", data={"files": {"log": "x" * size}}))
        assert (result.reply, count(result, "tool_finished", "lead")) == ("Done.", 60)
        return max(map(tokens, requests))

    unsummarised = deep["team"].replace(team=replace(deep["lead"], context=Shared()))
    assert largest_request(deep["team"]) <= deep["TOKENS"] < largest_request(unsummarised) / 20


def test_a_reader_sees_only_its_task(deep):
    runner, requests = recording(deep["team"], deep["offline"])
    runner.run_sync("A secret plan: assert, lambda")
    last = [request for request in requests if request.agent == "reader"][-1]
    shown = "\n".join(message.text for message in last.messages)
    assert "Lambda expressions" in shown and "secret" not in shown and "assert" not in shown


def test_the_files_of_readers_that_run_at_once_all_survive_a_restart(deep, tmp_path):
    def respond(request):
        if request.agent == "reader" or request.messages[-1].role == "tool":
            return deep["offline"](request)
        return sum((call("reader", task=topic) for topic in ("del", "pass", "break")), Reply())

    def start(model):
        return deep["team"].replace(model=model, store=SQLiteStore(tmp_path / "deep.db"))

    start(FunctionModel(respond)).run_sync("Go", conversation="c")
    model = ScriptedModel({"lead": [call("read_file", path="pass-1.md"), "Ok."]})
    result = start(model).run_sync("And pass?", conversation="c")
    assert result.data.files.keys() == {"del-1.md", "pass-1.md", "break-1.md"}
    assert 'The "pass" statement' in model.requests[-1].messages[-1].text


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        (call("read_file", path="none"), "no file 'none'"),
        (call("finish_todo", item="none"), "not on the list"),
        (call("read_reference", topic="none"), "Choose from: assert"),
        (call("read_reference", topic="assert", page=0), "numbered 1 to 1"),
    ],
)
def test_a_models_mistake_is_explained_to_it(deep, mistake, told):
    model = ScriptedModel({"lead": [mistake, "Sorry."]})
    lead = replace(deep["lead"], tools=[*deep["lead"].tools, deep["read_reference"]])
    deep["team"].replace(team=lead, model=model).run_sync("Go")
    assert told in model.requests[-1].messages[-1].text


def test_the_model_option_sends_every_call_to_the_endpoint(script):
    with Endpoint([call("write_todos", items=["Rest"]), say("From the endpoint.")]) as endpoint:
        printed = script("deep_agent", "Hello", "--model", "big", "--base-url", endpoint.url)
    assert "From the endpoint." in printed and "Offline" not in printed
    assert "[ ] Rest" in endpoint.requests[1].messages[0]["content"]
