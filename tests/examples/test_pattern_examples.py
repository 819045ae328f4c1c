"""The six pattern examples: as scripts, against an endpoint, and through the CLI's loader."""

import email
import email.policy
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from batonpass import Runner, call, say, transfer
from batonpass.cli.loading import load_runner
from batonpass.rules import only_replies
from batonpass.testing import ScriptedModel, check
from tests.support.endpoint import Endpoint

EXAMPLES = Path(__file__).parents[2] / "examples"

# By example: a message that is not its sample, and what the offline reply must hold.
CASES = {
    "search": ("Do we allow lambda?", "Anything with a name is a def"),
    "writing": ("Call prior to noon.", "Call before noon."),
    "orchestrator": (
        "Seats at Globex?",
        "Globex has 40 seats, according to contracts and invoices",
    ),
    "assistant": ('Put "Dentist" on 2031-02-03 09:30', "Saved the event as"),
    "specialist": ("Where is order 1043?", "was delivered on Monday"),
    "plan_execute": ("2 desks and 11 lamps", "Total: $564"),
}
FINDING = json.dumps({"conclusion": "40", "evidence": [{"claim": "40", "source": "invoices"}]})
# By example: what a model would answer, in order, and what the real tool must then have said.
SCRIPTS = {
    "search": (
        [transfer("internal_search", "?"), call("search_handbook", query="global"), say("No.")],
        "No global statement",
    ),
    "writing": (
        [transfer("writer", "Write."), say("Utilize."), call("check_style", draft="Utilize.")],
        'Replace "utilize"',
    ),
    "orchestrator": (
        [call("invoices", task="Globex"), call("search_records", query="Globex"), say(FINDING)],
        "Globex has 40 seats",
    ),
    "assistant": (
        [
            call("manage_email", task="Say hi"),
            call("draft_email", to=["a@example.com"], subject="Hi", body="Hi"),
        ],
        "Saved the draft",
    ),
    "specialist": (
        [transfer("warranty"), call("check_warranty", product="lamp", age_in_months=13)],
        "no longer covered",
    ),
    "plan_execute": (
        [
            say('{"steps": ["Quote a lamp"]}'),
            call("quote", item="lamp", count=1, source="supplier"),
            say("$24"),
            call("finish", answer="From the endpoint."),
        ],
        "$24",
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ASSISTANT_FOLDER", str(tmp_path / "out"))
    return tmp_path / "out"


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize("name", CASES)
def test_sample_runs_offline_and_says_so(name, script):
    printed = script(name)
    assert printed.startswith("(Offline") and "→ user" in printed


def test_an_example_runs_as_a_program_from_any_folder(tmp_path):
    command = [sys.executable, EXAMPLES / "plan_execute.py", "1 lamp"]
    assert "Total: $20" in subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")


@pytest.mark.parametrize("name", CASES)
def test_cli_loads_the_team_and_its_reply_follows_the_input(name):
    text, expected = CASES[name]
    result = load_runner(str(EXAMPLES / f"{name}.py")).run_sync(text)
    assert expected in result.reply
    assert any(event.type == "tool_finished" and event.ok for event in result.events)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("text", ["你好", "[x] {y} \x1b[2J\n\n> z", "0 s order"])
def test_text_that_the_rules_do_not_know_still_gets_a_reply(name, text, script, caplog):
    printed = script(name, text)
    assert "→ user" in printed and "\x1b" not in printed and not caplog.records


@pytest.mark.parametrize("name", SCRIPTS)
def test_model_option_sends_every_call_to_the_endpoint(name, script):
    replies, from_tool = SCRIPTS[name]
    replies = iter(replies)
    with Endpoint(lambda seen: next(replies, say("From the endpoint."))) as endpoint:
        printed = script(name, "Hello", "--model", "big", "--base-url", endpoint.url)
    assert "From the endpoint." in printed and "Offline" not in printed
    assert f"model calls: {len(endpoint.requests)}]" in printed
    results = [m for seen in endpoint.requests for m in seen.messages if m["role"] == "tool"]
    assert from_tool in results[0]["content"]


def test_base_url_without_a_model_is_refused(script):
    with pytest.raises(SystemExit, match="needs --model"):
        script("search", "--base-url", "unused")


def test_search_members_use_the_cheaper_model(script):
    with Endpoint([transfer("external_search", "x"), say("Found."), say("Done.")]) as endpoint:
        script("search", "--model", "big", "--member-model", "small", "--base-url", endpoint.url)
    assert [seen.body["model"] for seen in endpoint.requests] == ["big", "small", "big"]


def test_search_requests_stay_within_the_window():
    example, sizes = load("search"), []
    runner = example["team"].replace(
        model=example["FunctionModel"](
            lambda request: sizes.append(len(request.messages) - 1) or example["offline"](request)
        )
    )
    for _ in range(12):
        result = runner.run_sync("May we use assert?", conversation="c")
    assert "debugging" in result.reply and "tests only" in result.reply
    assert 17 <= max(sizes) <= 20


def test_writer_revises_until_the_reviewer_ends_the_loop():
    result = load("writing")["team"].run_sync("Utilize it in order to win.")
    assert result.reply == "Use it to win."
    assert result.trace.count("writer → reviewer") == 2


def test_orchestrator_reports_a_conflict_and_a_silent_source():
    team = load("orchestrator")["team"]
    assert team.run_sync("Acme?").reply.startswith("The sources conflict.")
    agreed = team.run_sync("Globex?").reply
    assert "conflict" not in agreed and "No evidence from logins" in agreed


def test_specialist_keeps_the_conversation_until_the_subject_changes():
    team = load("specialist")["team"]
    texts = ["Order 1042?", "It is broken", "The lamp", "13 months", "And order 7?"]
    results = [team.run_sync(text, conversation="c") for text in texts]
    assert [result.owner for result in results] == ["concierge", *["warranty"] * 3, "concierge"]
    assert "lamp is no longer covered" in results[3].reply
    assert results[4].reply == "There is no order 7."


def test_assistant_writes_its_files_to_the_folder_given(script, tmp_path, folder):
    text = 'Book "Review" for 2030-05-06 14:00 and tell a@example.com and b@example.org.'
    for _ in range(2):
        script("assistant", text, "--folder", str(tmp_path / "mine"))
    assert not folder.exists()
    events, mails = (list((tmp_path / "mine").glob(ending)) for ending in ("*.ics", "*.eml"))
    assert len(events) == len(mails) == 2
    assert b"\r\nSUMMARY:Review\r\n" in events[0].read_bytes()
    message = email.message_from_bytes(mails[0].read_bytes(), policy=email.policy.default)
    assert message["To"] == "a@example.com, b@example.org"
    assert message.get_content() == "Review, 2030-05-06 14:00"


def use_expert(expert, tool, agent, **arguments):
    script = {"assistant": [call(expert, task="Do it."), "Ok."]}
    model = ScriptedModel(script | {agent: [call(tool, **arguments), "Ok."]})
    result = load("assistant")["team"].replace(model=model).run_sync("Go")
    return next(event for event in result.events if event.type == "tool_finished")


def test_event_title_stays_one_folded_field(folder):
    title = "a;b,c\\d\r\nATTENDEE:x" + "会议🙂" * 30
    start = "2030-05-06T14:00+02:00"
    use_expert("schedule_event", "create_event", "calendar", title=title, start=start, minutes=30)
    written = next(folder.iterdir()).read_bytes()
    assert max(map(len, written.split(b"\r\n"))) <= 75
    lines = written.decode().replace("\r\n ", "").split("\r\n")
    assert lines[6:10] == [
        "DTSTART:20300506T120000Z",
        "DTEND:20300506T123000Z",
        r"SUMMARY:a\;b\,c\\d ATTENDEE:x" + "会议🙂" * 30,
        "END:VEVENT",
    ]


@pytest.mark.parametrize(
    "subject", ["Hi\r\nBcc: x@example.com", "=?utf-8?q?a=0ABcc:_x@example.com?=", "会议 " * 40]
)
def test_subject_stays_one_header(subject, folder):
    use_expert(
        "manage_email", "draft_email", "mail", to=["a@example.com"], subject=subject, body="é"
    )
    written = next(folder.iterdir()).read_bytes()
    message = email.message_from_bytes(written, policy=email.policy.default)
    assert message["Subject"] == " ".join(subject.split())
    assert "Bcc" not in message and message.get_content() == "é"


@pytest.mark.parametrize("to", [["a@example.com\nBcc: x@example.com"], ["a@example.com\n"], []])
def test_a_bad_address_is_refused_and_nothing_is_written(to, folder):
    finished = use_expert("manage_email", "draft_email", "mail", to=to, subject="s", body="b")
    assert finished.status == "refused" and not folder.exists()


def test_planner_replans_when_a_step_falls_short():
    result = load("plan_execute")["team"].run_sync("9 desks")
    tried = [e.arguments["source"] for e in result.events if e.type == "tool_started"]
    assert tried == ["warehouse", "supplier"] and result.reply.endswith("Total: $1620")


def plan_execute(script, **options):
    example = load("plan_execute")
    team = example["PlanExecute"](example["planner"], example["executor"], **options)
    return Runner(team, model=ScriptedModel(script)).run_sync("Go")


def test_an_endless_plan_is_stopped():
    script = {"planner": ['{"steps": ["Again"]}'] * 3, "executor": [ValueError(), "Done."]}
    result = plan_execute(script, max_steps=2)
    assert (result.status, result.reason) == ("stopped", "the plan took over 2 steps")


def test_a_failed_step_goes_back_to_the_planner():
    planner = ['{"steps": ["Try"]}', call("finish", answer="Sorry.")]
    result = plan_execute({"planner": planner, "executor": [ValueError()]})
    assert result.reply == "Sorry."
    assert "failed" in [e.task for e in result.events if e.type == "transferred"][-1]


def test_a_pattern_written_by_a_user_can_be_proved():
    assert check(load("plan_execute")["team"], [only_replies("planner")], must_reach=["quote"]).ok
