"""What a server does when it is told to stop, and when it is full."""

import socket
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from batonpass.server import listening
from tests.server.serving import AS_OPERATOR, OPERATOR, send, serving
from tests.support.operating import Crashing


def post(http, id, text):
    return http.post(f"/conversations/{id}/messages", json={"text": text}, headers=AS_OPERATOR)


def test_a_turn_that_outlasts_the_grace_period_is_answered_as_cancelled(desk, monkeypatch, caplog):
    monkeypatch.setattr(listening, "GRACE_SECONDS", 0.1)
    with ThreadPoolExecutor(1) as pool:
        with serving(desk.runner) as http:
            client = type(http)(base_url=http.base_url, timeout=60, trust_env=False, verify=False)
            answer = pool.submit(post, client, "c", "slow")
            assert desk.waiting.wait(30)
        response = answer.result()
        client.close()
    assert (response.status_code, response.json()["status"]) == (200, "cancelled")
    assert anyio.run(desk.runner.state, "c").status == "cancelled"
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.timeout(60)
def test_a_follower_that_reads_nothing_does_not_hold_up_the_shutdown(desk, monkeypatch):
    monkeypatch.setattr(listening, "GRACE_SECONDS", 3600)
    monkeypatch.setattr(listening, "FLUSH_SECONDS", 0.1)
    with socket.socket() as follower:
        follower.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        with serving(desk.runner) as http:
            for _ in range(8):
                send(http, "c", "x" * 500_000)
            follower.connect(("127.0.0.1", http.base_url.port))
            follower.sendall(
                b"GET /conversations/c/events HTTP/1.1\r\nhost: localhost\r\n"
                + f"authorization: Bearer {OPERATOR}\r\n\r\n".encode()
            )
            assert follower.recv(12) == b"HTTP/1.1 200"


def test_one_turn_past_the_limit_is_answered_429_and_runs_nothing(desk):
    with serving(desk.runner, max_turns=1) as http, ThreadPoolExecutor(1) as pool:
        first = pool.submit(post, http, "a", "slow")
        assert desk.waiting.wait(30)
        refused = post(http, "b", "hi")
        desk.gate.set()
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert anyio.run(desk.runner.events, "b") == []
        assert first.result().status_code == post(http, "b", "hi").status_code == 200


def test_a_store_that_fails_after_a_tool_has_run_invites_no_retry(desk):
    runner = desk.runner.replace(store=Crashing(desk.runner.store, "replied"))
    with serving(runner) as http:
        response = post(http, "c", "my account")
    assert len(desk.lookups) == 1
    assert (response.status_code, response.headers["x-should-retry"]) == (424, "false")
