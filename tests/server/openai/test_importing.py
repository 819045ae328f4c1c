"""`before_turn` and the histories that chat clients send back."""

from batonpass import Agent, FunctionModel, Hooks, Runner, say
from batonpass_patterns import Handoff
from tests.server.serving import ChatClient, Desk, listing, serving
from tests.support.travel import Screen, travel


def history(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]


def test_each_message_of_an_unknown_history_is_judged():
    desk = Desk(hooks=[Screen()])
    told = history("forbidden", "You said forbidden", "card 4111", "Noted", "a poem", "Roses")
    with serving(desk.runner) as http:
        ChatClient(http, [{"role": "assistant", "content": "Welcome"}, *told]).say("hello")
    view = desk.last_view()
    assert all(kept in view for kept in ("Welcome", "card ####", "Noted"))
    assert not any(dropped in view for dropped in ("forbidden", "4111", "poem", "Roses"))


def test_an_import_passes_the_hooks_of_every_agent_that_may_have_got_it():
    seen, given = [], []

    class NotingScreen(Screen):
        def before_turn(self, ctx, text):
            given.append(ctx.deps == f"deps of {ctx.conversation}")
            return super().before_turn(ctx, text)

    team = Handoff(Agent("intake"), [Agent("billing", description="Money", hooks=[NotingScreen()])])
    model = FunctionModel(lambda request: seen.extend(request.messages) or say("Hi."))
    with serving(Runner(team, model=model, deps_factory="deps of {}".format)) as http:
        ChatClient(http, history("forbidden", "No.")).say("hello")
    assert given == [True]
    assert seen and not any("forbidden" in message.text for message in seen)


def test_a_history_with_blocked_turns_goes_on_in_its_conversation():
    desk = Desk(hooks=[Screen()])
    with serving(desk.runner) as http:
        client = ChatClient(http, stream=True)
        answers = [client.say(text) for text in ("bill", "forbidden", "a poem", "4111", "more")]
        assert answers[2:] == ["We only do travel.", "billing heard: ####", "billing heard: more"]
        assert len(listing(http)) == 1


def test_a_blocked_turn_keeps_the_owner_of_a_history_that_several_users_have():
    desk = Desk(hooks=[Screen()])
    with serving(desk.runner) as http:
        clients = [ChatClient(http), ChatClient(http)]
        for text in ("account", "a poem"):
            for client in clients:
                client.say(text)
        assert clients[0].say("more") == "billing heard: more"


def test_a_message_stays_blocked_though_the_hook_would_now_let_it_through():
    class Once(Hooks):
        verdicts = iter([None, say("Not now.")])

        def before_turn(self, ctx, text):
            return next(self.verdicts, None)

    desk = Desk(hooks=[Once()])
    with serving(desk.runner) as http:
        client = ChatClient(http)
        for text in ("hello", "my secret", "the weather"):
            client.say(text)
        ChatClient(http, client.history[2:]).say("more")
    assert "the weather" in desk.last_view() and "my secret" not in desk.last_view()


def test_a_branch_with_a_blocked_message_does_not_double_a_pending_request():
    with serving(travel()) as http:
        client = ChatClient(http)
        client.say("window")
        for _ in range(2):
            assert ChatClient(http, client.history).say("a poem") == "We only do travel."
        assert sorted(row["status"] for row in listing(http)) == ["paused", "replied"]
