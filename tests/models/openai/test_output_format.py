import pytest
from pydantic import BaseModel, Field, create_model

from batonpass import Agent, RunFailed, Runner, say
from batonpass.models.openai.output_format import output_format
from tests.support.endpoint import Endpoint, Raw


class Item(BaseModel):
    name: str | None


class Quote(BaseModel):
    price: int = Field(ge=0)
    items: list[Item]


ANSWER = say('{"price": 12, "items": []}')
INVALID = Raw({"error": {"message": "That will not do."}}, 400)


def form_in(seen):
    chat = seen.body.get("response_format", {}).get("json_schema")
    return chat or seen.body.get("text", {}).get("format")


def quotes(model, times=1):
    runner = Runner(Agent("shop", output=Quote), model=model)
    return [runner.run_sync("Price?").output.price for _ in range(times)]


@pytest.mark.parametrize(("dialect", "api"), [("openai", "responses"), ("azure", "chat")])
def test_the_schema_is_sent_and_stays_in_the_instructions_and_is_validated(dialect, api):
    with Endpoint([say('{"price": -1, "items": []}'), ANSWER], dialect=dialect) as endpoint:
        assert quotes(endpoint.model(api=api)) == [12]
    form = form_in(endpoint.requests[0])
    assert form["strict"] and form["schema"]["required"] == ["price", "items"]
    objects = (form["schema"], form["schema"]["$defs"]["Item"])
    assert [each["additionalProperties"] for each in objects] == [False, False]
    assert '"price"' in endpoint.requests[0].messages[0]["content"]


def test_other_profiles_send_no_schema():
    with Endpoint([ANSWER], dialect="deepseek") as endpoint:
        quotes(endpoint.model())
    assert not form_in(endpoint.requests[0])


def test_an_output_that_is_no_object_is_asked_for_in_words_alone():
    with Endpoint([say('["a"]')], dialect="openai") as endpoint:
        result = Runner(Agent("a", output=list[str]), model=endpoint.model()).run_sync("Go")
    assert result.output == ["a"] and not form_in(endpoint.requests[0])


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_schema_that_is_refused_is_left_out_from_then_on(api):
    with Endpoint(lambda seen: INVALID if form_in(seen) else ANSWER, dialect="openai") as endpoint:
        assert quotes(endpoint.model(api=api), times=2) == [12, 12]
    assert [bool(form_in(seen)) for seen in endpoint.requests] == [True, False, False]


def test_a_failure_with_another_cause_does_not_cost_the_schema():
    with Endpoint([INVALID, INVALID, ANSWER], dialect="openai") as endpoint:
        model = endpoint.model()
        with pytest.raises(RunFailed, match="That will not do"):
            quotes(model)
        quotes(model)
    assert form_in(endpoint.requests[2])


def test_the_users_own_settings_are_kept():
    with Endpoint([ANSWER] * 2, dialect="openai") as endpoint:
        quotes(endpoint.model(text={"verbosity": "low"}))
        quotes(endpoint.model(api="chat", response_format={"type": "json_object"}))
    first, second = (seen.body for seen in endpoint.requests)
    assert list(first["text"]) == ["verbosity", "format"]
    assert second["response_format"] == {"type": "json_object"}


@pytest.mark.parametrize(
    "field",
    [
        (int, 3),
        (dict[str, int], ...),
        (set[int], ...),
        (list, ...),
        (tuple[int, str], ...),
        (object, ...),
    ],
)
def test_a_schema_that_strict_mode_would_refuse_is_not_sent_as_strict(field):
    inner = create_model("Inner", value=field)
    assert output_format(create_model("Outer", inner=(list[inner], ...)))["strict"] is False
