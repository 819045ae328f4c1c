from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator

from batonpass.core.errors import DataError
from batonpass.core.log.writes import Write, after_writes
from batonpass.core.team.data import MAX_DATA, DataModel


def written(model, stored, op, **values):
    data = DataModel(model)
    return after_writes(stored, data.commit(stored, data.changes(op, values)))


@pytest.mark.parametrize(
    ("field", "value"), [("n", 1), ("items", ["new"]), ("tags", ["new"]), ("index", {"k": "new"})]
)
def test_a_write_validates_nothing_that_it_leaves_alone(field, value):
    seen = []
    Item = Annotated[str, AfterValidator(lambda text: seen.append(text) or text)]

    class Data(BaseModel):
        n: int = 0
        items: list[Item] | None = None
        tags: set[Item] = set()
        index: dict[str, Item] = Field(default_factory=dict, description="By key.")

    stored = {"n": 1, "items": ["old"], "tags": ["old"], "index": {"first": "old"}}
    after = written(Data, stored, "add", **{field: value})
    assert "old" not in seen
    assert after[field] == (
        stored[field] | value if isinstance(value, dict) else stored[field] + value
    )


def within(items, most):
    assert len(items) <= most
    return items


class Plain(BaseModel):
    most: int = 100
    items: list[int] = []


class After(Plain):
    @model_validator(mode="after")
    def check(self):
        within(self.items, self.most)
        return self


class Before(Plain):
    @model_validator(mode="before")
    @classmethod
    def check(cls, data):
        within(data.get("items", []), data.get("most", 100))
        return data


class PostInit(Plain):
    def model_post_init(self, context):
        within(self.items, self.most)


class Sibling(Plain):
    @field_validator("items")
    @classmethod
    def check(cls, items, info):
        return within(items, info.data["most"])


class WholeField(Plain):
    items: Annotated[list[int], AfterValidator(lambda items: within(items, 2))] = []


class Bounded(Plain):
    items: list[int] | None = Field(None, max_length=2)


@pytest.mark.parametrize("model", [After, Before, PostInit, Sibling, WholeField, Bounded])
def test_whatever_judges_parts_together_still_sees_them_all(model):
    stored = written(model, {"most": 2, "items": [1]}, "add", items=[2])
    assert stored["items"] == [1, 2]
    with pytest.raises(DataError, match="does not fit"):
        written(model, stored, "add", items=[3])


@pytest.mark.parametrize("model", [After, Before, PostInit, Sibling, WholeField, Bounded])
def test_data_that_fitted_is_found_not_to_after_another_releases_write(model):
    data, stored = DataModel(model), written(model, {"most": 2, "items": [1]}, "add", items=[2])
    data.check(stored)
    with pytest.raises(DataError, match="does not fit"):
        data.check(after_writes(stored, [Write(op="add", field="items", value=[3])]))


def test_a_check_validates_only_what_was_written_since_this_model_last_checked():
    seen = []

    class Data(BaseModel):
        items: list[Annotated[int, AfterValidator(lambda n: seen.append(n) or n)]] = []

    def adding(stored, item):
        return after_writes(stored, [Write(op="add", field="items", value=[item])])

    data, first = DataModel(Data), adding({}, 1)
    data.check(first)
    second = adding(adding(first, 2), 3)
    data.check(second), data.check(second)
    assert seen == [1, 2, 3]
    with pytest.raises(DataError, match=r"items\.3"):
        data.check(adding(second, "four"))
    with pytest.raises(DataError, match="does not fit"):
        DataModel(Bounded).check(second)


@pytest.mark.parametrize("count", [3, 300])
def test_a_set_stores_only_its_new_members(count):
    class Data(BaseModel):
        seen: set[int] = set()

    stored = written(Data, {"seen": [1, 0]}, "add", seen=list(range(count)))
    assert stored["seen"][:2] == [1, 0] and sorted(stored["seen"]) == list(range(count))


def test_the_size_limit_counts_every_field_but_no_replaced_value():
    class Data(BaseModel):
        pages: dict[str, str] = {}
        notes: list[str] = []

    stored, third = {}, MAX_DATA // 3
    for letter in "abcd":
        stored = written(Data, stored, "add", pages={"only": letter * third})
    stored = written(Data, stored, "add", notes=["x" * third])
    with pytest.raises(DataError, match="notes would take the data over"):
        written(Data, stored, "add", notes=["y" * third])
