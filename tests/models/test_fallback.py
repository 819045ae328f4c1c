import pytest

from batonpass import (
    Agent,
    FallbackModel,
    FunctionModel,
    Limits,
    ModelError,
    Price,
    RunFailed,
    Runner,
    TeamError,
    say,
)
from batonpass.models.errors import ModelRefused


def failing(name, error):
    def respond(request):
        raise error

    return FunctionModel(respond, name)


SPARE = FunctionModel(lambda request: say("Hi"), "spare")


def test_models_are_asked_in_order_until_one_answers():
    unused = FunctionModel(lambda request: pytest.fail("asked"))
    model = FallbackModel(failing("a", ModelError("No.")), failing("b", OSError()), SPARE, unused)
    result = Runner(Agent("desk"), model=model).run_sync("Hello")
    [replied] = [event for event in result.events if event.type == "model_replied"]
    assert (result.reply, replied.model) == ("Hi", "spare")


def test_when_all_fail_every_reason_is_given():
    model = FallbackModel(*(failing(name, ModelError(f"{name} is down.")) for name in "abc"))
    with pytest.raises(RunFailed, match=r"c is down.*b is down.*a is down"):
        Runner(Agent("desk"), model=model).run_sync("Hello")


def test_a_refusal_is_final():
    with pytest.raises(RunFailed, match="Never"):
        Runner(
            Agent("a"), model=FallbackModel(failing("a", ModelRefused("Never.")), SPARE)
        ).run_sync("Hi")


def test_a_limit_on_cost_needs_the_price_of_every_model():
    model = FallbackModel(FallbackModel(failing("a", OSError()), SPARE), failing("b", OSError()))
    prices = dict.fromkeys("ab", Price(input=1, output=1))
    with pytest.raises(TeamError, match="'spare'"):
        Runner(Agent("desk"), model=model, prices=prices, limits=Limits(cost=1))


def test_what_is_no_model_is_refused():
    with pytest.raises(TeamError, match="takes models"):
        FallbackModel([SPARE, SPARE])
