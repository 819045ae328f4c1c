import pytest

from batonpass import Attachment, CommandRefused, Reply, Send, Tokens
from batonpass.core.log.records import Native
from tests.support.play import A, Play

IMAGE = Attachment.from_bytes(b"png", "image/png")


def attachment(url="data:,", name="a"):
    return Attachment.model_construct(url=url, media_type="image/png", name=name)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "receipt.png", "must be an Attachment"),
        (lambda: attachment(url="x" * (30_000_001 - len(IMAGE.url))), "over 30,000,000 bytes"),
        (lambda: attachment(name="\ud800"), "name is not valid Unicode"),
        (lambda: attachment(url="\ud800"), "URL is not valid Unicode"),
    ],
)
def test_a_bad_attachment_is_refused_before_anything_runs(make, message):
    play = Play(A, {})
    with pytest.raises(CommandRefused, match=message):
        play(Send("see this", [IMAGE, make()]))
    assert play.log == []


def test_a_message_may_be_as_large_as_its_limits():
    message = Send("x" * 1_000_000, [attachment(url="x" * 30_000_000)])
    assert Play(A, {"a": ["ok"]})(message).reply == "ok"


def test_an_attachment_needs_no_name_and_no_known_ending(tmp_path):
    made = Attachment.from_bytes(b"", "image/png"), Attachment(url="data:,", media_type="image/png")
    assert [each.name for each in made] == ["attachment"] * 2
    (tmp_path / "blob").write_bytes(b"")
    assert Attachment.from_file(tmp_path / "blob").media_type == "application/octet-stream"


def test_joined_replies_keep_the_later_of_what_only_one_can_hold():
    def full(n):
        native = Native(origin="p", data=n)
        return Reply(usage=Tokens(input=n, output=0), native=native, model=f"model {n}")

    assert full(1) + full(2) == full(2) + Reply() == Reply() + full(2) == full(2)


def test_a_providers_state_is_stored_and_given_back_to_its_agent():
    native = Native(origin="p", data={"signature": "s"})
    play = Play(A, {"a": [Reply("one", native=native), "two"]})
    play()
    play.restart()
    play()
    assert play.request("a").messages[1].native == native
