"""However a server cuts up a reply's calls, each runs exactly once."""

import json
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonpass import Agent, Runner, say
from tests.support.endpoint import Endpoint, Raw


def fragment(index, id, name, arguments):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


def stream(fragments):
    return Raw([*({"choices": [{"delta": {"tool_calls": [f]}}]} for f in fragments), "[DONE]"])


@pytest.fixture(scope="module")
def run():
    """Plays one reply. Gives the calls that ran, and how many were sent back to the model."""
    ran = []

    async def book(seat: str = "any", extras: dict[str, int] | None = None) -> str:
        ran.append(("book", seat, extras))
        return "Booked."

    async def hold(seat: str = "any", extras: dict[str, int] | None = None) -> str:
        ran.append(("hold", seat, extras))
        return "Held."

    def play(reply):
        ran.clear()
        endpoint.answers.extend([reply, say("Done.")])
        results = [e for e in runner.run_sync("Go").events if e.type == "tool_finished"]
        return list(ran), sum(not result.ok for result in results)

    with Endpoint() as endpoint:
        runner = Runner(Agent("desk", tools=[book, hold]), model=endpoint.model(stream=True))
        yield play


@st.composite
def spelt(draw, arguments):
    """`arguments` as JSON, in any spacing, order of keys and escaping."""
    return json.dumps(
        dict(draw(st.permutations(list(arguments.items())))),
        indent=draw(st.sampled_from([None, 0, 2])),
        separators=draw(st.sampled_from([(",", ":"), (" , ", " : ")])),
        ensure_ascii=draw(st.booleans()),
    )


@st.composite
def cut(draw, text):
    cuts = sorted(draw(st.sets(st.integers(1, len(text) - 1), max_size=5)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@st.composite
def fragments_of(draw, index, id, name, arguments):
    later = draw(st.sampled_from(["bare", "same id", "same id and name", "new id"]))
    ids = (f"{id}-{n}" for n in count())
    opening = draw(st.sampled_from(["", "{}", None]))
    pieces = [opening] * (opening is not None) + draw(cut(draw(spelt(arguments))))
    pieces += draw(st.sampled_from([[], [""], [" \n"], ["{}"]]))
    found = [fragment(index, id, name, pieces[0])]
    for piece in pieces[1:]:
        label = {"bare": None, "new id": next(ids)}.get(later, id)
        found.append(fragment(index, label, name if "name" in later else None, piece))
    for _ in range(draw(st.integers(0, 2))):
        again = draw(spelt(arguments))
        first, *rest = draw(cut(json.dumps(again) if draw(st.booleans()) else again))
        found.append(fragment(index, id, draw(st.sampled_from([name, None])), first))
        found += [fragment(index, None, None, piece) for piece in rest]
    return found


arguments = st.fixed_dictionaries(
    {"seat": st.text('4A {}"\\:é📦', max_size=6)},
    optional={"extras": st.dictionaries(st.sampled_from(["bags", "{}"]), st.integers(0, 200))},
)
calls = st.lists(st.tuples(st.sampled_from(["book", "hold"]), arguments), min_size=1, max_size=3)


@given(calls, st.sampled_from(["own", "interleaved", "shared", "none"]), st.data())
def test_each_call_runs_once_however_it_is_split_repeated_and_spaced(run, calls, indexes, data):
    queues = [
        data.draw(fragments_of({"shared": 0, "none": None}.get(indexes, n), f"c{n}", *call))
        for n, call in enumerate(calls)
    ]
    order = [n for n, queue in enumerate(queues) for _ in queue]
    if indexes == "interleaved":
        order = data.draw(st.permutations(order))
    expected = [(name, given["seat"], given.get("extras")) for name, given in calls]
    ran, mistakes = run(stream(queues[n].pop(0) for n in order))
    assert (len(ran), mistakes) == (len(expected), 0)
    assert all(ran.count(call) == expected.count(call) for call in expected)


WHOLE = '{"seat":"4A"}'


@pytest.mark.parametrize(
    "fragments",
    [
        [(0, "1", "book", '{"se'), (0, "1", None, '{"seat":'), (0, "1", None, WHOLE)],
        [(0, "1", "book", ""), (0, "2", "book", '{"seat":'), (0, "3", "book", '"4A"}')],
        [(0, "1", "book", '{"seat":'), (1, None, None, '"4A'), (2, None, None, '"}')],
        [(0, "1", "bo", ""), (0, None, "ok", ""), (0, None, None, WHOLE)],
        [(0, "1", None, '{"seat":'), (0, None, "book", '"4A"}')],
        [(0, "1", "book", {}), (0, "1", "book", {"seat": "4A"})],
        [(0, "1", "book", "null"), (0, None, None, WHOLE)],
        [(0, "1", "book", json.dumps(WHOLE))],
        [(0, "1", "book", WHOLE), (0, None, "book", WHOLE)],
        [(0, "1", "book", WHOLE), (None, "1", "book", WHOLE)],
        [(0, None, "book", WHOLE), (0, None, "book", WHOLE)],
    ],
    ids=[
        *("growing", "named under new ids", "index counts up", "name split", "name late"),
        *("objects", "null first", "encoded twice", "again without id", "again without index"),
        "again with no ids",
    ],
)
def test_other_ways_to_send_one_call(run, fragments):
    assert run(stream(fragment(*f) for f in fragments)) == ([("book", "4A", None)], 0)


@pytest.mark.parametrize("rest", ['{"seat":"9B"}', "}", '{"seat":'])
def test_arguments_that_are_in_doubt_go_back_to_the_model(run, rest):
    assert run(stream([fragment(0, "1", "book", WHOLE), fragment(0, None, None, rest)])) == ([], 1)


@pytest.mark.parametrize("key", ["message", "delta"])
def test_a_reply_that_is_split_over_choices_is_one_reply(run, key):
    def booking(id, seat):
        return {"tool_calls": [fragment(0, id, "book", json.dumps({"seat": seat}))]}

    parts = [{"content": "Booking."}, booking("1", "4A"), booking("2", "9B"), booking("3", "4A")]
    choices = [{"index": n, key: part, "finish_reason": "stop"} for n, part in enumerate(parts)]
    reply = {"choices": choices} if key == "message" else [{"choices": [c]} for c in choices]
    assert run(Raw(reply)) == ([("book", "4A", None), ("book", "9B", None)], 0)
