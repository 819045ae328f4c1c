import gzip
import json
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from batonpass import (
    Agent,
    FunctionModel,
    IntentModel,
    ModelError,
    Packet,
    Reply,
    Request,
    Runner,
    TeamError,
    Tokens,
    transfer,
)
from batonpass.models.intent import encoder
from batonpass.rules import never_transfer
from batonpass.testing import ScriptedModel
from batonpass_patterns import Router

pytestmark = pytest.mark.anyio

EXAMPLES = {
    "billing": [
        "Where is my refund?",
        "I was charged twice",
        "Send me a copy of the invoice",
        "My card was declined",
    ],
    "delivery": [
        "My parcel hasn't arrived",
        "Track my order",
        "Can I change the shipping address?",
        "The courier left it at the wrong door",
    ],
}
LABELLED = {
    "billing": ["I want my money back", "Why is this bill so high?", "Do you take PayPal?"],
    "delivery": ["When will the package get here?", "The box came damaged"],
}
REFUND = "I want my money back"
STRAY = "Who painted the Mona Lisa?"
FREE = Tokens(input=0, output=0)


@pytest.fixture(scope="module")
def folder():
    try:
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).parent
    except LocalEntryNotFoundError as error:
        pytest.skip(f"the embedding model cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def model(folder):
    return IntentModel(EXAMPLES)


@pytest.fixture
def encoded(folder, monkeypatch):
    """Every text that is embedded, with the thread that did it."""
    seen, encode = [], encoder.Encoder.encode

    def watched(self, text):
        seen.append((text, threading.current_thread()))
        return encode(self, text)

    monkeypatch.setattr(encoder.Encoder, "encode", watched)
    return seen


async def ask(model, text, targets=("billing", "delivery")):
    return await model.respond(Request("lead", (), targets=targets, user_text=text), None)


def desk(model, fallback="general", billing=None, **options):
    members = [billing or Agent("billing"), Agent("delivery"), Agent("general")]
    team = Router(Agent("lead", model=model), members, fallback=fallback)
    return Runner(team, model=FunctionModel(lambda request: "Done."), **options)


async def test_each_message_of_a_conversation_is_routed_by_its_meaning(model):
    runner = desk(model)
    texts = [REFUND, "When will the package get here?", STRAY, REFUND]
    results = [await runner.run(text, conversation="c") for text in texts]
    assert [r.replied_by for r in results] == ["billing", "delivery", "general", "billing"]


async def test_with_no_fallback_the_user_is_asked_to_say_more(model):
    result = await desk(model, fallback=None).run(STRAY)
    assert (result.status, result.replied_by) == ("replied", "lead")
    assert result.reply.endswith("Could you tell me more?")


async def test_a_refused_transfer_ends_at_the_fallback_and_not_at_a_limit(model):
    forbidden = desk(model, rules=[never_transfer("lead", "billing")])
    needs_a_brief = desk(model, billing=Agent("billing", context=Packet()))
    for runner in (forbidden, needs_a_brief):
        result = await runner.run(REFUND)
        assert result.replied_by == "general"
        assert result.usage.model_calls <= 5


async def test_local_decisions_use_no_tokens(model):
    assert await ask(model, REFUND) == Reply(calls=transfer("billing").calls, usage=FREE)
    assert (await ask(model, STRAY)).usage == FREE


async def test_a_message_for_an_agent_that_is_off_is_not_given_to_an_unrelated_one(model):
    assert model.scores(REFUND)["delivery"] > model.threshold
    assert not (await ask(model, REFUND, ["delivery"])).calls
    assert not (await ask(model, REFUND, [])).calls


async def test_an_agent_with_like_examples_stands_in_for_one_that_is_off(folder):
    model = IntentModel({**EXAMPLES, "night": EXAMPLES["billing"]})
    for on in ("billing", "night"):
        assert (await ask(model, REFUND, ["delivery", on])).calls == transfer(on).calls


async def test_a_misspelt_agent_is_reported_once(folder, caplog):
    model = IntentModel({"biling": EXAMPLES["billing"], "delivery": EXAMPLES["delivery"]})
    assert not (await ask(model, REFUND)).calls
    await ask(model, REFUND)
    [warning] = caplog.messages
    assert "'biling'" in warning and "Did you mean 'billing'?" in warning


async def test_only_what_it_is_unsure_of_reaches_the_model_behind_it(folder):
    llm = ScriptedModel({"lead": [transfer("general")]})
    runner = desk(IntentModel(EXAMPLES, fallback=llm), fallback=None)
    results = [await runner.run(text) for text in (REFUND, STRAY)]
    assert [result.replied_by for result in results] == ["billing", "general"]
    assert [request.user_text for request in llm.requests] == [STRAY]
    named = [next(e.model for e in r.events if e.type == "model_replied") for r in results]
    assert named == ["intent", "scripted"]


async def test_the_model_behind_it_streams_keeps_its_usage_and_is_closed(folder):
    seen, usage = [], Tokens(input=7, output=2)

    class Behind:
        name = "llm"

        async def respond(self, request, on_text):
            on_text("Leonardo")
            return Reply("Leonardo", usage=usage, model="its-own-fallback")

        async def aclose(self):
            seen.append("closed")

    model = IntentModel(EXAMPLES, fallback=Behind())
    request = Request("lead", (), targets=[*EXAMPLES], user_text=STRAY)
    reply = await model.respond(request, seen.append)
    await model.aclose()
    assert (reply.usage, reply.model, seen) == (usage, "its-own-fallback", ["Leonardo", "closed"])


async def test_each_text_is_embedded_once_and_never_in_the_event_loop(encoded):
    runner = desk(IntentModel(EXAMPLES))
    async with anyio.create_task_group() as group:
        for text in (STRAY, REFUND, "Has it shipped?"):
            group.start_soon(runner.run, text)
    texts = [text for text, _ in encoded]
    assert STRAY in texts and len(texts) == len(set(texts))
    assert threading.current_thread() not in [thread for _, thread in encoded]


def test_one_model_serves_one_event_loop_after_another(model):
    runner = desk(model)
    assert [runner.run_sync(REFUND).replied_by for _ in range(2)] == ["billing", "billing"]


async def test_blank_huge_and_broken_text_get_an_answer(model):
    assert not (await ask(model, " \n")).calls
    for text in (f"{REFUND} " * 100_000, f"{REFUND} \ud800\x00"):
        assert (await ask(model, text)).calls == transfer("billing").calls


async def test_one_agent_with_one_example_is_enough(folder):
    model = IntentModel({"billing": ["Where is my refund?"]}, unsure="Pardon?")
    assert (await ask(model, REFUND)).calls == transfer("billing").calls
    assert (await ask(model, "Explain photosynthesis")).text == "Pardon?"


async def test_a_given_threshold_decides(model):
    score = model.scores(REFUND)["billing"]
    assert (await ask(IntentModel(EXAMPLES, threshold=score - 0.01), REFUND)).calls
    assert not (await ask(IntentModel(EXAMPLES, threshold=score + 0.01), REFUND)).calls


def test_tuning_trades_the_allowed_accuracy_for_strays(folder):
    model = IntentModel(EXAMPLES)
    careful = model.tune(LABELLED, out_of_scope=[STRAY, "hi"], max_loss=0)
    assert (careful.accuracy, careful.caught, careful.threshold) == (1, 1, model.threshold)
    strict = model.tune(LABELLED, max_loss=0.2)
    assert (strict.accuracy, strict.caught) == (0.8, None)
    assert model.threshold == strict.threshold > careful.threshold


@pytest.mark.parametrize(
    ("labelled", "options", "message"),
    [
        ({"biling": [REFUND]}, {}, "Did you mean 'billing'"),
        (EXAMPLES, {}, "nothing to tune on"),
        (LABELLED, {"max_loss": 5}, "max_loss is a share"),
        (LABELLED, {"out_of_scope": STRAY}, "out_of_scope must be a list"),
    ],
)
def test_tuning_on_bad_data_keeps_the_threshold(model, labelled, options, message):
    before = model.threshold
    with pytest.raises(TeamError, match=message):
        model.tune(labelled, **options)
    assert model.threshold == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"examples": {}}, "must map agents' names"),
        ({"examples": [REFUND]}, "must map agents' names"),
        ({"examples": {"billing": REFUND}}, r"examples\['billing'\] must be a list"),
        ({"examples": {"billing": []}}, "is empty"),
        ({"examples": {"billing": [REFUND, float("nan")]}}, r"\[1\] must be some text"),
        ({"examples": {7: [REFUND]}}, "must be a name"),
        ({"examples": {"billing": ["hi"] * 5001}}, "5,001 examples"),
        ({"examples": {"billing": ["x" * 250_001]}}, "250,001 characters"),
        ({"fallback": "general"}, r"Router\(\.\.\., fallback="),
        ({"threshold": 70}, "from -1 to 1"),
        ({"threshold": float("nan")}, "from -1 to 1"),
        ({"embeddings": "./missing"}, "not a folder"),
        ({"embeddings": Path("models/missing")}, "not a folder"),
    ],
)
def test_bad_arguments_are_refused_at_construction(arguments, message):
    with pytest.raises(TeamError, match=message):
        IntentModel(**{"examples": EXAMPLES, **arguments})


def test_a_folder_needs_no_hub_and_a_failed_load_is_tried_again(
    model, folder, tmp_path, monkeypatch
):
    expected = model.scores(REFUND)
    monkeypatch.delattr(encoder, "hf_hub_download")
    local = IntentModel(EXAMPLES, embeddings=str(tmp_path))
    with pytest.raises(ModelError, match=r"Cause: .*tokenizer\.json"):
        local.load()
    for name in ("tokenizer.json", "onnx"):
        (tmp_path / name).symlink_to(folder / name)
    assert local.scores(REFUND) == pytest.approx(expected)


def test_only_the_first_use_downloads_and_it_says_so(folder, monkeypatch, caplog):
    downloaded = []

    def hub(name, file, local_files_only=False):
        if not local_files_only:
            downloaded.append(file)
        if file not in downloaded:
            raise LocalEntryNotFoundError(file)
        return str(folder / file)

    monkeypatch.setattr(encoder, "hf_hub_download", hub)
    for _ in range(2):
        IntentModel(EXAMPLES, embeddings="acme/encoder").load()
    assert downloaded == ["tokenizer.json", "onnx/model.onnx"]
    assert caplog.text.count("Downloading onnx/model.onnx of acme/encoder") == 1


def test_importing_needs_no_extra_and_making_a_model_names_it():
    code = (
        "import sys\n"
        "sys.modules.update(numpy=None, onnxruntime=None, tokenizers=None, huggingface_hub=None)\n"
        "from batonpass import IntentModel\n"
        "print('imported')\n"
        "IntentModel({'billing': ['refund']})"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "imported\n"
    assert "pip install '.[intent]'" in run.stderr


def test_defaults_route_a_sample_of_clinc150_and_catch_its_strays(folder, shared_data):
    data = json.loads(gzip.decompress(shared_data("clinc150-data_full.json.gz").read_bytes()))
    intents = sorted({intent for _, intent in data["train"]})[::8]
    model = IntentModel({i: [t for t, its in data["train"] if its == i][:10] for i in intents})

    def choice(text):
        agent, score = next(iter(model.scores(text).items()))
        return agent if score >= model.threshold else None

    right = [choice(text) == intent for text, intent in data["val"] if intent in intents]
    assert sum(right) / len(right) >= 0.93
    assert sum(choice(text) is None for text, _ in data["oos_val"]) >= 30
