import re
import signal

from tests.support.command_line import DESK, spawn, write_team
from tests.support.processes import killed_afterwards

LARGE = "Refund order 1044, I am home@example.com\n"
ECHO = 'team = Agent("echo", model=FunctionModel(lambda request: request.user_text))'


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL)


def test_the_prompt_follows_the_owner(batonpass):
    ran = batonpass("chat", DESK, stdin="I want a refund\n1042\n")
    assert ran.code == 0
    assert in_order(
        ran.out, "you → intake> I want", "intake → billing (handoff)", "you → billing> 1042"
    )


def test_delegations_and_returns_are_shown_and_the_reply_once(batonpass):
    out = batonpass("chat", f"{DESK}:supervisor", stdin="Where is 1043?\n").out
    assert in_order(
        out,
        "\n  intake → delivery (delegation)",
        '\n    delivery calls track_parcel(order_id="1043")',
        "\n    delivery → intake (return)",
        "\nintake: Order 1043",
    )
    assert len(re.findall(r"^\w+: Order 1043", out, re.MULTILINE)) == 1


def test_a_gated_call_is_shown_and_runs_only_on_a_yes(batonpass):
    out = batonpass("chat", DESK, stdin=f"{LARGE}n\n{LARGE}/reject Too old.\n{LARGE}Y\n").out
    assert out.count('wants to run issue_refund(order_id="1044", amount=349.0)') == 3
    assert in_order(out, "could not refund", "Too old.", "calls issue_refund", "refunded $349.00")
    assert out.count("calls issue_refund") == 1


def test_a_message_in_place_of_a_decision_drops_the_request(batonpass):
    out = batonpass("chat", DESK, stdin=f"{LARGE}Where is 1043?\n").out
    assert in_order(out, " void", "in transit")
    assert "calls issue_refund" not in out


def test_an_approval_waits_in_the_database_for_the_next_chat(batonpass):
    first = batonpass("chat", DESK, "--db", "desk.db", stdin=LARGE).out
    id = re.search(r"--conversation (\w+)", first)[1]
    second = batonpass("chat", DESK, "--db", "desk.db", "-c", id, stdin="y\n").out
    assert in_order(second, f"Continuing {id}", "Approve?", "refunded $349.00")


def test_a_person_takes_over_replies_and_gives_back(batonpass):
    typed = "/takeover\nAnyone?\n/reply Yes, here.\n/give-back delivery\n/quit\nunread\n"
    out = batonpass("chat", DESK, stdin=typed).out
    assert in_order(out, "you → operator> Anyone?", "operator: Yes, here.", "you → delivery>")
    assert "unread" not in out


def test_a_failed_turn_prints_its_error_and_can_be_resumed(batonpass):
    source = """
        answers = [ModelError("overloaded"), "better now"]
        def model(request):
            if isinstance(answer := answers.pop(0), Exception):
                raise answer
            return answer
        team = Agent("a", model=FunctionModel(model))
    """
    ran = batonpass("chat", write_team(source), stdin="hi\n/resume\n")
    assert (ran.code, ran.err) == (0, "error: a: overloaded\n")
    assert "a: better now" in ran.out
    assert batonpass("chat", "team.py", stdin="hi\n").code == 1


def test_a_bad_line_is_refused_and_the_chat_goes_on(batonpass):
    typed = b"/resum\n/approve\n/reply hi\n/resume now\n\xff\n\n/help\n//etc/hosts\n"
    ran = batonpass("chat", write_team(ECHO), stdin=typed)
    causes = ["Did you mean '/resume'?", "No call", "/takeover first", "alone", "not valid Unicode"]
    assert in_order(ran.err, *causes)
    assert len(ran.err.splitlines()) == len(causes)
    assert in_order(ran.out, "/giveback [AGENT]", "echo: /etc/hosts")


def test_control_characters_and_markup_stay_text(batonpass):
    out = batonpass("chat", write_team(ECHO), stdin="\x1b[2J[/bold]\x9b:smile:\n").out
    assert "echo: \\x1b[2J[/bold]\\x9b:smile:\n" in out
    assert "\x1b" not in out


def test_text_streams_and_ctrl_c_cancels_only_the_turn(batonpass):
    source = """
        import anyio
        class Endless:
            name = "endless"
            async def respond(self, request, on_text):
                if request.user_text != "start":
                    return say(f"You began with {request.messages[0].text}.")
                on_text("so far\\n")
                await anyio.sleep_forever()
        team = Agent("a", model=Endless())
    """
    with killed_afterwards(spawn("chat", write_team(source))) as child:
        print("start", file=child.stdin, flush=True)
        assert "a: so far\n" in iter(child.stdout.readline, "")
        child.send_signal(signal.SIGINT)
        out, err = child.communicate("again\n")
    assert (child.returncode, err) == (0, "")
    assert in_order(out, "Cancelled.", "a: You began with start.")


def test_a_named_conversation_is_said_to_be_new_or_continued(batonpass):
    command = ("chat", write_team(ECHO), "--db", "a.db", "-c", "c1")
    first, second = (batonpass(*command, stdin="hi\n").out for _ in range(2))
    assert "Starting c1, a new conversation." in first
    assert "Continuing c1" in second and "new conversation" not in second
