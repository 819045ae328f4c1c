"""Two `batonpass serve` processes on one PostgreSQL."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import anyio
import pytest

from batonpass import Limits, PostgresStore
from batonpass.testing.invariants import violations
from tests.stores import relay

TOKEN = "operator-token-for-tests"
TURNS = 4


@pytest.fixture
def servers(postgres_url):
    command = [sys.executable, "-m", "batonpass.cli", "serve", relay.__file__, "--port", "0"]
    command += ["--db", postgres_url, "--operator-token", TOKEN]
    with ExitStack() as stack:
        processes = []
        for _ in range(2):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        banners = [process.stdout.readline() + process.stdout.readline() for process in processes]
        yield [re.search(r"http://127\.0\.0\.1:\d+", banner)[0] for banner in banners]


def request(url, body=None):
    headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}
    data = body and json.dumps(body).encode()
    return build_opener(ProxyHandler({})).open(Request(url, data, headers), timeout=120)


def send(server, id, text):
    """Repeat the message, with its id, for as long as the server says to try again."""
    for attempt in count():
        try:
            body = {"text": text, "message_id": text}
            with request(f"{server}/conversations/{id}/messages", body) as response:
                return json.load(response)
        except HTTPError as error:
            if error.code not in (409, 503) or attempt == 20:
                raise
    raise AssertionError


def test_two_servers_take_alternate_turns_through_a_crash_of_the_database(
    postgres, postgres_url, servers
):
    ids, acknowledged = [f"c{n}" for n in range(100)], []

    def talk(id):
        for turn in range(TURNS):
            result = send(servers[turn % 2], id, f"m{turn}")
            assert result["reply"] == f"m{turn} came to {relay.RING[turn % 3]}"
            assert result["owner"] == relay.RING[(turn + 1) % 3]
            acknowledged.append(id)

    with request(f"{servers[1]}/conversations/c99/events") as stream, ThreadPoolExecutor(8) as pool:
        talks = [pool.submit(talk, id) for id in ids]
        while len(acknowledged) < 50 * TURNS and not all(talk.done() for talk in talks):
            time.sleep(0.005)
        postgres.crash()
        at_the_crash = len(acknowledged)
        postgres.start()
        for done in talks:
            done.result()
        store = PostgresStore(postgres_url)
        logs = {id: anyio.run(store.read, id) for id in ids}
        # The follower's server played only every other turn.
        seqs = (int(line[3:]) for line in stream if line.startswith(b"id:"))
        assert [next(seqs) for _ in logs["c99"]] == [event.seq for event in logs["c99"]]

    assert at_the_crash < len(acknowledged) == 100 * TURNS
    for log in logs.values():
        assert violations(log, [], Limits()) == []
        assert [event.text for event in log if event.type == "replied"] == [
            f"m{turn} came to {relay.RING[turn % 3]}" for turn in range(TURNS)
        ]
