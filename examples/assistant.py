"""A personal assistant whose two experts are its tools: schedule_event and manage_email.

They write real .ics and .eml files, to --folder, to $ASSISTANT_FOLDER, or else to a new temporary
folder. Nothing is sent. Offline, the rules in `offline` stand in for a model: they understand a
"quoted title", a time such as 2030-05-06 14:00, and email addresses.
"""

import os
import re
import tempfile
from datetime import UTC, datetime, timedelta
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formatdate
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from batonpass import Agent, FunctionModel, Member, Reply, Request, Runner, ToolContext, call, say
from batonpass_patterns import Supervisor

ADDRESS = r"[A-Za-z0-9._+-]+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
Address = Annotated[str, Field(pattern=f"^{ADDRESS}$")]


def create_event(
    ctx: ToolContext[Path], title: str, start: datetime, minutes: Annotated[int, Field(gt=0)] = 60
) -> str:
    """Save a calendar event. A start with no time zone is in local time."""
    times = {
        "DTSTAMP": datetime.now(),
        "DTSTART": start,
        "DTEND": start + timedelta(minutes=minutes),
    }
    summary = re.sub(r"[\\;,]", r"\\\g<0>", _one_line(title))
    lines = [
        *("BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//batonpass//example//EN", "BEGIN:VEVENT"),
        f"UID:{ctx.idempotency_key}",
        *(f"{name}:{time.astimezone(UTC):%Y%m%dT%H%M%SZ}" for name, time in times.items()),
        # A line may have 75 bytes, and a character up to four.
        "SUMMARY:" + "\r\n ".join(re.findall(r"[ -~]{1,64}|.{1,16}", summary)),
        *("END:VEVENT", "END:VCALENDAR", ""),
    ]
    return f"Saved the event as {_save(ctx, 'ics', lines)}"


def draft_email(
    ctx: ToolContext[Path],
    to: Annotated[list[Address], Field(min_length=1)],
    subject: str,
    body: str,
) -> str:
    """Save an email as a draft, for the user to send."""
    message = MIMEText(body, "plain", "utf-8")
    message["To"], message["Date"], message["X-Unsent"] = ", ".join(to), formatdate(), "1"
    # A reader decodes what looks like =?...?=, unless that is itself encoded.
    message["Subject"] = Header(_one_line(subject), "utf-8" if "=?" in subject else None)  # type: ignore[assignment]
    lines = message.as_string(maxheaderlen=78).split("\n")
    return f"Saved the draft as {_save(ctx, 'eml', lines)}"


def _one_line(text: str) -> str:
    """A line break in a title or a subject would start a field of its own."""
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).strip()


def _save(ctx: ToolContext[Path], ending: str, lines: list[str]) -> Path:
    ctx.deps.mkdir(parents=True, exist_ok=True)
    path = ctx.deps / f"{ctx.idempotency_key}.{ending}"
    path.write_bytes("\r\n".join(lines).encode())
    return path


calendar = Agent(
    "calendar",
    description="Puts an event in the calendar, from a request in plain words.",
    instructions=lambda ctx: f"Create the event. Today is {datetime.now():%A %Y-%m-%d}.",
    tools=[create_event],
)
mail = Agent(
    "mail",
    description="Drafts an email, from a request in plain words.",
    instructions="Write the email and save it as a draft.",
    tools=[draft_email],
)
assistant = Agent("assistant", instructions="Give each expert its part, then say what was done.")
experts = [Member(calendar, tool_name="schedule_event"), Member(mail, tool_name="manage_email")]


def offline(request: Request) -> Reply:
    if request.messages[-1].role == "tool":
        asked = next(message for message in reversed(request.messages) if message.calls)
        return say("\n".join(result.text for result in request.messages[-len(asked.calls) :]))
    text = request.user_text
    title = next(iter(re.findall(r'"([^"]+)"', text)), "Meeting")
    times, to = re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d", text), re.findall(ADDRESS, text)
    if request.agent == "calendar":
        return call("create_event", title=title, start=times[0])
    if request.agent == "mail":
        return call("draft_email", to=to, subject=title, body=", ".join([title, *times]))
    needed = [name for name, found in (("schedule_event", times), ("manage_email", to)) if found]
    calls = sum((call(name, task=text) for name in needed), Reply())
    return calls if needed else say("Give me a time such as 2030-05-06 14:00, or an address.")


@cache
def default_folder() -> Path:
    return Path(os.environ.get("ASSISTANT_FOLDER") or tempfile.mkdtemp(prefix="assistant-"))


team = Runner(
    Supervisor(assistant, experts, mode="tool"),
    model=FunctionModel(offline),
    deps_factory=lambda conversation: default_folder(),
)

if __name__ == "__main__":
    from command_line import arguments, talk

    sample = 'Book "Design review" for 2030-05-06 14:00 and tell design@example.com'
    parser = arguments(__doc__, sample)
    parser.add_argument("--folder", type=Path, help="where to write the files")
    options = parser.parse_args()
    talk(team.replace(deps_factory=lambda _: options.folder or default_folder()), options)
