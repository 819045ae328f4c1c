"""Writes a reply as each endpoint would, with that endpoint's oddities."""

import json
from uuid import uuid4

INPUT, OUTPUT, CACHED, REASONING = 100, 20, 64, 5


def pieces(text, size=40):
    return [text[start : start + size] for start in range(0, len(text), size)]


def chat(dialect, reply, mint, body):
    """A Chat reply: a whole body, or a list of chunks. `mint()` makes a piece of opaque state."""
    calls = [
        {
            "id": {"gemini": "", "vllm": "call_0"}.get(dialect, f"call_{uuid4().hex}{uuid4().hex}"),
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for call in reply.calls
    ]
    extras = _thinking(dialect, calls, mint)
    finish = "tool_calls" if calls and dialect != "gemini" else "stop"
    finish = None if dialect == "ollama" else finish
    usage = _chat_usage(dialect)
    if not body.get("stream"):
        message = {"role": "assistant", "content": reply.text or None, **extras}
        message |= {"tool_calls": calls} if calls else {}
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
    deltas = [{"role": "assistant", "content": ""}]
    if dialect == "azure":
        deltas.append(None)
    for name, value in extras.items():
        split = pieces(value, 16) if isinstance(value, str) else [[block] for block in value]
        deltas += [{name: piece} for piece in split]
    deltas += [{"content": piece} for piece in pieces(reply.text)]
    for index, call in enumerate(calls):
        deltas += [{"tool_calls": [fragment]} for fragment in _fragments(dialect, index, call)]
    chunks = [{"choices": [{"delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": finish}]})
    if dialect == "gemini":
        chunks = [chunk | {"usage": usage} for chunk in chunks]
    elif dialect == "mistral":
        chunks[-1]["usage"] = usage
    elif body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return [*chunks, "[DONE]"]


def _thinking(dialect, calls, mint):
    match dialect:
        case "deepseek" | "dashscope" | "llama.cpp":
            return {"reasoning_content": mint()}
        case "ollama" | "vllm":
            return {"reasoning": mint()}
        case "openrouter":
            block = {"type": "reasoning.encrypted", "data": mint(), "index": 0}
            return {"reasoning_details": [block | ({"id": calls[0]["id"]} if calls else {})]}
        case "gemini" if calls:
            calls[0]["extra_content"] = {"google": {"thought_signature": mint()}}
    return {}


def _fragments(dialect, index, call):
    if dialect == "gemini":
        plain = {key: value for key, value in call.items() if key != "extra_content"}
        return [plain, *([{"extra_content": call["extra_content"]}] if plain != call else [])]
    if dialect in ("ollama", "mistral"):
        return [call | {"index": 0}]
    opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
    rest = pieces(call["function"]["arguments"], 12)
    return [opening, *({"index": index, "function": {"arguments": piece}} for piece in rest)]


def _chat_usage(dialect):
    usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    if dialect == "deepseek":
        usage["prompt_cache_hit_tokens"] = CACHED
    else:
        usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    if dialect == "gemini":
        return usage | {"completion_tokens": OUTPUT - REASONING}
    return usage | {"completion_tokens_details": {"reasoning_tokens": REASONING}}


def said(text, phase="final_answer"):
    """A message of the Responses API."""
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    head = {"type": "message", "id": f"msg_{uuid4().hex}", "status": "completed"}
    return head | {"role": "assistant", "phase": phase, "content": [part]}


def thought(state):
    return {"type": "reasoning", "id": f"rs_{uuid4().hex}", "summary": []} | {
        "encrypted_content": state
    }


def called(name, arguments="{}"):
    ids = {"id": f"fc_{uuid4().hex}", "call_id": f"call_{uuid4().hex}"}
    return {"type": "function_call", **ids, "name": name, "arguments": arguments}


def responses(reply, mint, body):
    output = [thought(mint())] if "reasoning.encrypted_content" in body.get("include", ()) else []
    output += [said(reply.text)] if reply.text else []
    output += [called(call.name, call.arguments) for call in reply.calls]
    return response(output, body.get("stream"))


def response(output, stream, **fields):
    """A Responses reply with these items: a whole body, or a list of events."""
    usage = {
        "input_tokens": INPUT,
        "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": 0},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": REASONING},
        "total_tokens": INPUT + OUTPUT,
    }
    whole = {"status": "completed", "error": None, "output": output, "usage": usage, **fields}
    if not stream:
        return whole
    events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
    unfinished = json.loads(json.dumps(output))
    for item, early in zip(output, unfinished, strict=True):
        if "encrypted_content" in early:
            early["encrypted_content"] = None
        events.append({"type": "response.output_item.added", "item": early})
        for part in item.get("content", ()):
            kind = f"response.{part['type']}.delta"
            events += [{"type": kind, "delta": piece} for piece in pieces(part.get("text", ""))]
        events.append({"type": "response.output_item.done", "item": item})
    ending = {"type": f"response.{whole['status']}", "response": whole | {"output": unfinished}}
    return [*events, ending]
