"""Every recorded Anthropic and Gemini reply is read as a plain parse reads it."""

import re

import pytest

from tests.support.endpoint import Endpoint, Raw
from tests.support.endpoint_native import claude_events
from tests.support.recordings import outcome, recordings

pytestmark = pytest.mark.anyio

GEMINI_FAILURES = {
    "MAX_TOKENS": "ReplyCutOff",
    "SAFETY": "ModelRefused",
    "MODEL_ARMOR": "ModelRefused",
}


def anthropic(objects):
    blocks = objects[0].get("content") or [event.get("delta", {}) for event in objects]
    counts = {}
    for event in objects:
        counts |= event.get("message", event).get("usage", {})
    # A compaction is a step of its own, which the totals leave out.
    steps = counts.get("iterations") or [counts]
    cached, written = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
    usage = {
        "input": sum(step["input_tokens"] for step in steps) + cached + written,
        "output": sum(step["output_tokens"] for step in steps),
        "cached": cached,
        "cache_write": written,
        "reasoning": 0,
    }
    text = "".join(block.get("text", "") for block in blocks)
    return text, [(b["name"], b["input"]) for b in blocks if b.get("type") == "tool_use"], usage


def gemini(objects):
    if "candidates" not in objects[-1]:
        return GEMINI_FAILURES[objects[-1]["promptFeedback"]["blockReason"]]
    if failure := GEMINI_FAILURES.get(objects[-1]["candidates"][0]["finishReason"]):
        return failure
    parts = [part for body in objects for part in body["candidates"][0]["content"].get("parts", ())]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    counts = objects[-1]["usageMetadata"]
    thoughts = counts.get("thoughtsTokenCount", 0)
    return (
        "".join(part.get("text", "") for part in parts if not part.get("thought")),
        [(call["name"], call.get("args", {})) for call in calls],
        {
            "input": counts["promptTokenCount"],
            "output": counts.get("candidatesTokenCount", 0) + thoughts,
            "cached": counts.get("cachedContentTokenCount", 0),
            "cache_write": 0,
            "reasoning": thoughts,
        },
    )


@pytest.mark.parametrize(
    ("api", "dialect", "parse", "lines", "signed"),
    [("anthropic", "claude", anthropic, 111, 6), ("gemini", "google", gemini, 227, 170)],
)
async def test_text_calls_usage_signatures_and_failures_agree_with_a_plain_parse(
    shared_data, api, dialect, parse, lines, signed
):
    def answer(seen):
        # Anthropic's client may stream on the wire when nobody asked it to.
        if seen.body.get("stream") and not recording.stream and recording.status == 200:
            return Raw(claude_events(recording.objects[0]))
        return recording.answer

    found, with_signatures = recordings(shared_data, api), 0
    with Endpoint(answer, dialect=dialect) as endpoint:
        model = endpoint.native_model(max_tokens=1000)
        for recording in found:
            read, reply = await outcome(model, recording.stream)
            failure = {404: "NotFound", 400: "EndpointError"}.get(recording.status)
            assert read == (failure or parse(recording.objects)), f"line {recording.line}"
            signatures = re.findall(r'"(?:thoughtS|s)ignature": ?"([^"]+)"', recording.body)
            assert all(each in reply.native.model_dump_json() for each in signatures), (
                recording.line
            )
            with_signatures += bool(signatures)
    assert (len(found), with_signatures) == (lines, signed)
