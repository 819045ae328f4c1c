import os
import re
import signal
from pathlib import Path

import pytest

from tests.support.command_line import DESK, spawn, write_team
from tests.support.endpoint import Endpoint, Raw
from tests.support.processes import killed_afterwards

ECHO = 'team = Agent("echo", model=FunctionModel(lambda request: request.user_text))'
STORED = ("--db", "desk.db", "--conversation", "c1")
LARGE = "Refund order 1044, I am home@example.com"
HOSTILE = "\x1b[2J\x07\x9b1m\rover\u202e[bold]\u2028退款"


def test_stdout_is_the_reply_and_stderr_the_trace(batonpass):
    ran = batonpass("run", DESK, "Where is order 1043?")
    assert (ran.code, ran.out) == (0, "Order 1043 (desk lamp): in transit, due on Friday.\n")
    assert "intake → delivery → user" in ran.err


def test_json_is_the_stored_events_whatever_the_team_prints(batonpass):
    source = """
        print("importing")
        team = Agent("a", model=FunctionModel(lambda request: print("thinking") or "done"))
    """
    ran = batonpass("run", write_team(source), "hi", "--json", *STORED)
    kinds = [event["type"] for event in ran.events]
    assert kinds == ["user_message", "model_called", "model_replied", "replied", "turn_ended"]
    assert ran.out == batonpass("log", "--json", *STORED).out
    assert ran.err == "importing\nthinking\n"


def test_control_characters_are_spelled_out(batonpass):
    ran = batonpass("run", write_team(ECHO), HOSTILE, "--verbose")
    assert ran.out == "\\x1b[2J\\x07\\x9b1m\\rover\\u202e[bold]\u2028退款\n"
    assert not re.search("[\x1b\x07\x9b\r\u202e]", ran.err)


def test_json_escapes_control_characters_and_keeps_their_value(batonpass):
    ran = batonpass("run", write_team(ECHO), HOSTILE, "--json")
    assert not re.search("[\x1b\x07\x9b\r\u202e]", ran.out)
    assert ran.events[0]["text"] == HOSTILE


def test_a_terminal_that_lacks_a_character_still_gets_the_reply(batonpass):
    child = spawn("run", write_team(ECHO), "退", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (child.communicate()[0], child.returncode) == ("\\u9000\n", 0)


def test_a_dash_reads_the_message_from_stdin(batonpass):
    assert batonpass("run", write_team(ECHO), "-", stdin="two\nlines\n").out == "two\nlines\n"
    assert "not UTF-8" in batonpass("run", "team.py", "-", stdin=b"\xff").error
    assert "over the limit" in batonpass("run", "team.py", "-", stdin="x" * 4_000_001).error


def test_a_missing_key_is_one_line(batonpass):
    ran = batonpass("run", DESK, "hi", "--model", "m")
    assert (ran.code, ran.out) == (1, "")
    assert "OPENAI_API_KEY" in ran.error


def test_the_conversation_goes_on_after_a_failed_turn(batonpass):
    with Endpoint([Raw({"error": {"message": "no such model"}}, 404)]) as endpoint:
        llm = ["--model", "m", "--base-url", endpoint.url]
        failed = batonpass("run", DESK, "Where is 1043?", *STORED, *llm, "--json")
    assert "no such model" in failed.error
    assert failed.events[-1]["status"] == "failed"
    assert "in transit" in batonpass("run", DESK, "--resume", *STORED).out


def test_a_stopped_turn_exits_with_1(batonpass):
    source = """
        model = FunctionModel(lambda request: call("nothing"))
        team = Runner(Agent("a"), model=model, limits=Limits(model_calls=2))
    """
    assert "the turn was stopped" in batonpass("run", write_team(source), "hi").error


def test_a_fault_in_a_tool_is_a_line_and_a_traceback_only_on_request(batonpass):
    source = """
        def lookup():
            return {}["key"]
        def model(request):
            return "sorry" if request.messages[-1].role == "tool" else call("lookup")
        team = Agent("a", model=FunctionModel(model), tools=[lookup])
    """
    ran = batonpass("run", write_team(source), "hi")
    assert (ran.code, ran.out) == (0, "sorry\n")
    assert "team.py, line 4: KeyError: 'key'" in ran.err
    assert "Traceback" not in ran.err
    assert "Traceback" in batonpass("run", "team.py", "hi", "--verbose").err


def test_a_fault_in_deps_factory_is_one_line(batonpass):
    source = "team = Runner(Agent('a'), model=FunctionModel(str), deps_factory=lambda id: 1 / 0)"
    assert "team.py, line 3: ZeroDivisionError" in batonpass("run", write_team(source), "hi").error


def test_an_approval_is_decided_once_from_a_later_run(batonpass):
    paused = batonpass("run", DESK, LARGE, *STORED)
    id = re.search(r"--approve (\w+)", paused.err)[1]
    assert (paused.code, paused.out) == (0, "")
    assert "refunded $349.00" in batonpass("run", DESK, "--approve", id, *STORED).out
    assert "not pending" in batonpass("run", DESK, "--approve", id, *STORED).error


def test_a_rejection_gives_the_model_its_reason(batonpass):
    [approval] = batonpass("run", DESK, LARGE, *STORED, "--json").events[-1]["approvals"]
    ran = batonpass("run", DESK, "--reject", approval["id"], "--reason", "Too old.", *STORED)
    assert "could not refund" in ran.out
    assert "Too old." in ran.out


def test_a_person_takes_over_replies_and_gives_back(batonpass):
    assert "owner: lead" in batonpass("run", DESK, "--take-over", "lead", *STORED).err
    assert batonpass("run", DESK, "--reply", "Hello.", *STORED).out == "Hello.\n"
    assert "owner: billing" in batonpass("run", DESK, "--give-back", "--to", "billing", *STORED).err


def test_a_repeated_message_id_runs_nothing(batonpass):
    send = ("run", write_team(ECHO), "hi", "--message-id", "m1", "--json", *STORED)
    assert batonpass(*send).out == batonpass(*send).out == batonpass("log", "--json", *STORED).out


def test_a_conversation_that_will_be_forgotten_is_said_to_be(batonpass):
    assert "not kept" in batonpass("run", write_team(ECHO), "hi", "--conversation", "c1").err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "Give one thing to send"),
        (["hi", "--resume"], "Give one thing to send"),
        (["hi", "--reason", "x"], "--reason goes with --reject"),
        (["hi", "--to", "x"], "--to goes with --give-back"),
        (["--resume"], "Pass --db and --conversation"),
        (["hi", "--message-id", "m1"], "Pass --db and --conversation"),
        ([" "], "The message is empty"),
        (["hi", "--conversation", "a\nb"], "must be printable"),
    ],
)
def test_a_muddled_command_is_refused(batonpass, arguments, expected):
    assert expected in batonpass("run", write_team(ECHO), *arguments).error


def test_a_thread_that_has_finished_its_work_is_not_waited_for(batonpass):
    source = """
        import anyio
        from batonpass.testing import ScriptedModel
        async def work():
            return await anyio.to_thread.run_sync(str, "done")
        team = Agent("a", model=ScriptedModel({"a": [call("work"), "Ok."]}), tools=[work])
    """
    ran = batonpass("run", write_team(source), "hi")
    assert (ran.out, ran.err) == ("Ok.\n", "a → user [replied; owner: a]\n")


def test_an_async_tools_thread_is_waited_for_after_ctrl_c(batonpass):
    source = """
        import sys, anyio
        def pay():
            print("paying", flush=True)
            sys.stdin.readline()
            open("paid", "w").close()
        async def work():
            await anyio.to_thread.run_sync(pay, abandon_on_cancel=True)
        team = Agent("a", model=FunctionModel(lambda request: call("work")), tools=[work])
    """
    with killed_afterwards(spawn("run", write_team(source), "hi", "--json")) as child:
        assert child.stderr.readline() == "paying\n"
        child.send_signal(signal.SIGINT)
        assert "Waiting for a tool" in child.stderr.readline()
        child.communicate("\n")
    assert Path("paid").exists()


def test_ctrl_c_closes_the_turn_and_a_second_does_not_wait_for_the_tool(batonpass):
    source = """
        import threading
        def wait():
            print("waiting", flush=True)
            threading.Event().wait()
        team = Agent("a", model=FunctionModel(lambda request: call("wait")), tools=[wait])
    """
    with killed_afterwards(spawn("run", write_team(source), "hi", "--json")) as child:
        assert child.stderr.readline() == "waiting\n"
        child.send_signal(signal.SIGINT)
        assert "Waiting for a tool" in child.stderr.readline()
        child.send_signal(signal.SIGINT)
        out, err = child.communicate()
    assert (child.returncode, err) == (130, "")
    assert '"status":"cancelled"' in out.splitlines()[-1]
