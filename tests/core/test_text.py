import pytest
from pydantic import ValidationError, create_model

from batonpass.core.text import clip, explain, parse_object


def nested(depth):
    return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def long(characters):
    return '{"a":"' + "x" * (characters - 8) + '"}'


@pytest.mark.parametrize("text", [nested(32), long(1_000_000), '{"a":1.5}'], ids=range(3))
def test_arguments_within_the_limits_are_read(text):
    assert list(parse_object(text)) == ["a"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (nested(33), "nested over 32 deep"),
        (long(1_000_001), "over 1,000,000 characters"),
        ('{"a":[1e999]}', "out of range"),
    ],
    ids=range(3),
)
def test_arguments_that_could_not_be_stored_are_refused(text, problem):
    with pytest.raises(ValueError, match=problem):
        parse_object(text)


def test_a_lone_surrogate_in_arguments_or_a_result_is_replaced():
    assert (parse_object('{"a":"\ud800"}'), clip("\ud800")) == ({"a": "?"}, "?")


def test_text_at_the_limit_is_not_cut():
    assert clip("abc", 3) == "abc"


def test_a_long_explanation_is_cut():
    with pytest.raises(ValidationError) as invalid:
        create_model("Model", **{"x" * 3000: int})()
    for error in (invalid.value, ValueError("x" * 3000)):
        assert explain(error).startswith("x" * 2000 + "\n[Cut here")
