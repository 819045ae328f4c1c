"""MCP tools, against a real server in a child process."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import aclosing
from functools import partial
from pathlib import Path

import anyio
import jsonschema
import mcp
import pytest

from batonpass import Agent, Approve, FunctionModel, Runner, TeamError, call, say
from batonpass.integrations.mcp import MCPConnection, users
from batonpass.integrations.mcp.schemas import read_schema
from batonpass.rules import at_most

SERVER = Path(__file__).with_name("mcp_server.py")
PLAIN = {"math_add": "other_add"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp")


@pytest.fixture(scope="module")
def server(folder):
    program = [sys.executable, SERVER, folder]
    with MCPConnection(program, env={"GIVEN": "1"}, one_for="everyone") as connection:
        yield connection


@pytest.fixture
def calls(folder):
    (folder / "calls").write_text("")
    return lambda: (folder / "calls").read_text().split()


def caller(tools, **options):
    """A runner whose model calls what the user's text says, then repeats the result."""

    def model(request):
        last = request.messages[-1]
        return say(last.text) if last.role == "tool" else eval(last.text, {"call": call})

    return Runner(Agent("a", tools=tools), model=FunctionModel(model), **options)


def finished(runner, text):
    events = runner.run_sync(text, conversation="c").events
    return next(event for event in events if event.type == "tool_finished")


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def noting_its_pid(folder):
    return ["sh", "-c", 'echo $$ >> "$2/pids"; exec "$0" "$@"', sys.executable, SERVER, folder]


def pids_in(folder):
    return (folder / "pids").read_text().split()


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_every_page_is_listed_under_names_that_providers_accept(server):
    tools = server.tools(rename=PLAIN)
    assert len({tool.name for tool in tools}) == 13
    assert [len(tool.name) for tool in tools[-2:]] == [64, 64]
    assert (tools[0].name, tools[0].spec.description) == ("math_add", "About math.add.")
    assert finished(caller(tools), f"call({tools[-1].name!r})").result.endswith("xb")


def test_names_that_would_collide_are_refused(server):
    with pytest.raises(TeamError, match=r"'math\.add' and 'math_add' would both.*rename="):
        server.tools()
    assert [tool.name for tool in server.tools(["math.add"], prefix="m.")] == ["m_math_add"]


@pytest.mark.parametrize("argument", ["only", "approval", "idempotent", "rename"])
def test_a_misspelt_name_is_refused(server, argument):
    with pytest.raises(TeamError, match=rf"{argument} names 'math\.ad'.*Did you mean 'math\.add'"):
        server.tools(**{argument: {"math.ad": "x"}})


def test_one_process_serves_turns_on_different_event_loops(server):
    runner = caller(server.tools(["pid", "math.add"]))
    pids = {
        anyio.run(runner.run, "call('pid')", backend=backend).reply
        for backend in ("asyncio", "trio")
    }
    assert pids == {runner.run_sync("call('pid')").reply}
    assert runner.run_sync("call('math_add', a=2, b=3)").reply == "5"


@pytest.mark.parametrize(
    ("options", "processes"),
    [({}, "aabcd"), ({"one_for": "conversation"}, "abcde"), ({"one_for": "everyone"}, "aaaaa")],
)
def test_users_share_no_program_unless_that_is_asked_for(folder, options, processes):
    with MCPConnection([sys.executable, SERVER, folder], **options) as connection:
        runner = caller(connection.tools(["pid"]))
        users = ("ann", "ann", "bob", None, None)
        pids = [runner.run_sync("call('pid')", user=user).reply for user in users]
    assert list(map(pids.index, pids)) == list(map(processes.index, processes))


@pytest.mark.parametrize(("is_used_first", "started"), [(False, 1), (True, 2)])
def test_the_process_that_listed_the_tools_passes_on_only_if_nothing_was_left_in_it(
    tmp_path, is_used_first, started
):
    with MCPConnection(noting_its_pid(tmp_path)) as connection:
        [pid] = connection.tools(["pid"])
        if is_used_first:
            anyio.run(pid)
        theirs = finished(caller([pid]), "call('pid')").result
    assert (len(pids_in(tmp_path)), pids_in(tmp_path)[-1]) == (started, theirs)


def test_a_crowd_waits_for_room_to_start_its_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(users, "BUSY_PROGRAMS", 1)

    async def crowd(runner):
        async with aclosing(runner):
            hanging = await runner.start("call('hang')", user="ann")
            await anyio.to_thread.run_sync(eventually, (tmp_path / "calls").exists)
            bobs = await runner.start("call('math_add', a=2, b=3)", user="bob")
            async for event in bobs.events():
                if event.type == "tool_started":
                    break
            assert (await runner.run("call('pid')", user="ann")).reply.isdigit()
            assert len(pids_in(tmp_path)) == 1
            await hanging.cancel()
            assert (await bobs.result()).reply == "5"

    with MCPConnection(noting_its_pid(tmp_path), max_idle=1) as connection:
        anyio.run(crowd, caller(connection.tools(["hang", "pid", "math.add"])))


def test_the_program_that_was_unused_longest_is_ended(folder):
    with MCPConnection([sys.executable, SERVER, folder], max_idle=1) as connection:
        runner = caller(connection.tools(["pid"]))
        ann, bob = (int(runner.run_sync("call('pid')", user=u).reply) for u in ("ann", "bob"))
        eventually(lambda: is_gone(ann))
    assert is_gone(bob)


def test_bad_arguments_never_reach_the_server(server, calls):
    event = finished(caller(server.tools(["math.add"])), "call('math_add', a='2', b=3)")
    assert event.status == "refused" and "a: '2' is not of type 'number'" in event.result
    assert calls() == []


def test_a_schema_that_python_cannot_check_is_left_to_the_server(server, caplog):
    assert finished(caller(server.tools(["letters"])), "call('letters', tool='é')").result == "é"
    assert "Only the server will check a part of 'letters'" in caplog.text


@pytest.mark.parametrize(
    ("name", "status", "result"),
    [
        ("fail", "error", "fail"),
        ("reject", "error", "The MCP server refused the call: Not today."),
        ("data", "ok", '{"rows":2}'),
        (
            "media",
            "ok",
            "[Attached: image-1 (image/png)]\nA note.\n"
            "[The binary resource note://2 is left out.]\n[A link to more: note://3]",
        ),
    ],
)
def test_each_kind_of_result_becomes_text(server, name, status, result):
    event = finished(caller(server.tools([name])), f"call({name!r})")
    assert (event.status, event.result) == (status, result)


def test_approvals_and_rules_hold_for_mcp_tools(server, calls):
    tools = server.tools(["math.add"], approval={"math.add": lambda a: a > 100})
    runner = caller(tools, rules=[at_most(2, "math_add")])
    assert finished(runner, "call('math_add', a=1, b=1)").ok
    paused = runner.run_sync("call('math_add', a=500, b=1)", conversation="c")
    assert paused.status == "paused" and len(calls()) == 1
    assert runner.run_sync(Approve(paused.approvals[0].id), conversation="c").reply == "501"
    assert finished(runner, "call('math_add', a=1, b=1)").rule and len(calls()) == 2


def test_terms_apply_to_the_named_tools_only(server):
    tools = server.tools(["pid", "die"], approval=["die"], idempotent=["pid"])
    assert [(tool.approval, tool.idempotent) for tool in tools] == [(False, True), (True, False)]
    assert all(tool.approval for tool in server.tools(["pid", "die"], approval=True))


def test_a_timeout_cancels_the_call_on_the_server_and_spares_its_sibling(server, calls):
    runner = caller([*server.tools(["hang"], timeout=1), *server.tools(["pid"])])
    events = runner.run_sync("call('hang') + call('pid')").events
    statuses = {event.tool: event.status for event in events if event.type == "tool_finished"}
    assert statuses == {"pid": "ok", "hang": "unknown"}
    eventually(lambda: "cancelled" in calls())


def test_a_server_that_dies_mid_call_gives_an_unknown_outcome_and_is_started_again(server, calls):
    runner = caller(server.tools(["die", "pid"]))
    before = finished(runner, "call('pid')").result
    event = finished(runner, "call('die')")
    assert event.status == "unknown" and "may have taken effect" in event.result
    after = finished(runner, "call('pid')")
    assert after.ok and after.result != before
    assert calls() == ["pid", "die", "pid"]


def test_a_server_that_died_while_idle_costs_no_call_and_inherits_no_key(server, monkeypatch):
    runner = caller(server.tools(["pid", "secret"]))
    pid = int(finished(runner, "call('pid')").result)
    os.kill(pid, signal.SIGKILL)
    [session] = server._running[1]._sessions.values()
    eventually(lambda: is_gone(pid) and session._open.link.over.is_set())
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    variables = finished(runner, "call('secret')").result
    assert "GIVEN" in variables and "OPENAI_API_KEY" not in variables


def test_closing_mid_call_ends_the_call_and_the_process(server, calls):
    runner = caller(server.tools(["pid", "hang"]))
    pid = int(finished(runner, "call('pid')").result)

    async def main():
        async with anyio.create_task_group() as tasks:
            wait = partial(eventually, lambda: "hang" in calls())
            tasks.start_soon(anyio.to_thread.run_sync, lambda: wait() or server.close())
            return await runner.run("call('hang')")

    assert "may have taken effect" in anyio.run(main).reply
    assert is_gone(pid)


def test_python_exits_cleanly_with_the_connection_open(folder):
    program = f"""if True:
        import anyio, sys
        from batonpass.integrations.mcp import MCPConnection
        [pid] = MCPConnection([sys.executable, {str(SERVER)!r}, {str(folder)!r}]).tools(["pid"])
        print(anyio.run(pid))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    assert is_gone(int(done.stdout))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_http_server_is_used_again_after_it_dies_and_restarts(folder, mode, monkeypatch):
    # Only the older protocol has sessions, which a restarted server has forgotten.
    monkeypatch.setattr(mcp, "Client", partial(mcp.Client, mode=mode))
    processes = []

    def start():
        with socket.create_server(address) as listener:
            command = [sys.executable, SERVER, folder, str(listener.fileno())]
            processes.append(subprocess.Popen(command, pass_fds=[listener.fileno()]))
            return listener.getsockname()

    address = ("127.0.0.1", 0)
    address = start()
    try:
        url = f"http://127.0.0.1:{address[1]}/mcp"
        with MCPConnection(url, headers={"X-Key": "k"}) as server:
            runner = caller(server.tools(["secret", "die"]))
            assert finished(runner, "call('secret')").result == "k"
            assert "may have taken effect" in finished(runner, "call('die')").result
            processes[0].wait()
            start()
            assert finished(runner, "call('secret')").result == "k"
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize(
    ("command", "why"),
    [
        (["/no/such/program", "hidden"], "No such file"),
        ([sys.executable, "-c", "'hidden'"], "Connection closed"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "within connect_timeout"),
    ],
)
def test_a_program_that_is_no_server_is_a_team_error(command, why):
    timeout = 0.3 if "timeout" in why else 60
    with MCPConnection(command, connect_timeout=timeout) as server:
        with pytest.raises(TeamError, match=why) as raised:
            server.tools()
        assert "hidden" not in str(raised.value)


def test_an_unreachable_url_is_named_without_its_secrets():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        with MCPConnection(f"http://me:hidden@{host}/hidden?key=hidden") as server:
            with pytest.raises(TeamError, match=host) as raised:
                server.tools()
            assert "hidden" not in str(raised.value)


@pytest.mark.parametrize(
    ("server", "options", "problem"),
    [
        ("python server.py", {}, "as a list"),
        ([], {}, "as a list"),
        (["x"], {"headers": {}}, "headers are for a URL"),
        (["x"], {"env": {"KEY": None}}, "must be text"),
        (["x"], {"connect_timeout": 0}, "above 0"),
        (["x"], {"max_idle": 0}, "from 1 up"),
        ("http://127.0.0.1/", {"env": {}}, "are for a program"),
        ("http://127.0.0.1/", {"one_for": "everyone"}, "are for a program"),
        (["program"], {"one_for": "users"}, "Did you mean 'user'"),
        ("http://127.0.0.1/", {"headers": {"Key": "two\nlines"}}, "one line"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_connecting(server, options, problem):
    with pytest.raises(TeamError, match=problem):
        MCPConnection(server, **options)


FORKING = """
import os, signal, sys
from batonpass import Agent, Runner, call
from batonpass.integrations.mcp import MCPConnection
from batonpass.testing import ScriptedModel

server = MCPConnection([sys.executable, *sys.argv[1:]])
agent = Agent("a", tools=server.tools(["math.add"]))
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
signal.alarm(50)
model = ScriptedModel({"a": [call("math_add", a=1, b=2), "Done."]})
events = Runner(agent, model=model).run_sync("Add").events
print(*(event.status for event in events if event.type == "tool_finished"))
"""


def test_a_forked_worker_opens_its_own_connection_and_leaves_its_parents_alone(tmp_path):
    ran = subprocess.run([sys.executable, "-c", FORKING, SERVER, tmp_path], capture_output=True)
    assert (ran.returncode, ran.stdout.split()) == (0, [b"ok", b"ok"]), ran.stderr


@pytest.mark.parametrize("word", ["anyOf", "oneOf"])
def test_a_choice_at_a_schemas_root_is_not_shown_to_a_model_but_is_checked(word):
    by_id = {"properties": {"id": {"type": "integer", "default": 1}}, "required": ["id"]}
    by_url = {"properties": {"url": {"type": "string"}, "like": {"$ref": f"#/{word}/0"}}}
    branches = [{"$ref": "#/$defs/ById"}, by_url | {"required": ["url"]}]
    listed = {"type": "object", word: branches, "$defs": {"ById": by_id}}
    shown, bind = read_schema(mcp.types.Tool(name="find", input_schema=listed))
    assert word not in shown and list(shown["properties"]) == ["id", "url", "like"]
    assert shown["properties"]["id"] == {"type": "integer"}
    jsonschema.validate({"url": "a", "like": {"id": 2}}, shown)
    assert bind('{"url": "a"}') == {"url": "a"}
    with pytest.raises(ValueError, match="not valid under any"):
        bind("{}")
