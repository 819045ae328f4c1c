"""Reads a function's signature and docstring as a schema and a validator."""

import inspect
import re
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema

from batonpass.core.errors import TeamError
from batonpass.core.messages import ToolSpec

CONTEXT_HINT = re.compile(r"(^|[.\[ |])ToolContext($|[\[\]' ,|])")


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_Untitled)
    schema.pop("title", None)
    return schema


def read_signature(
    function: Callable[..., object], name: str, original: object
) -> tuple[ToolSpec, Callable[[str], dict[str, Any]], str | None]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TeamError(f"Tool {name!r} is a generator. Return its result instead.")
    try:
        context, parameters, open_ended = _parameters(function, name)
        # Fields go by alias, since a parameter may be named like a BaseModel attribute.
        fields: dict[str, Any] = {
            f"field_{p.name}": (
                Annotated[p.annotation, Field(alias=p.name)],
                ... if p.default is p.empty else p.default,
            )
            for p in parameters
        }
        config = ConfigDict(extra="allow" if open_ended else "forbid", allow_inf_nan=False)
        model: type[BaseModel] = create_model("Arguments", __config__=config, **fields)
        schema = schema_of(model)
        if any("ToolContext" in key for key in schema.get("$defs", ())):
            raise ValueError("a ToolContext must be a parameter of its own")
    except (NameError, ValueError, PydanticUserError) as error:
        raise TeamError(
            f"Tool {name!r}: its type hints give no JSON schema ({str(error).splitlines()[0]}). "
            "Use types that pydantic knows and that are defined at module level, and pass "
            "anything else through ToolContext.deps."
        ) from None

    doc = docstring_parser.parse(inspect.getdoc(original) or "")
    for documented in doc.params:
        if documented.arg_name in schema["properties"] and documented.description:
            schema["properties"][documented.arg_name].setdefault(
                "description", documented.description
            )
    names = [(p.name, f"field_{p.name}") for p in parameters]

    def bind(arguments: str) -> dict[str, Any]:
        valid = model.model_validate_json(arguments)
        return {**(valid.model_extra or {}), **{name: getattr(valid, key) for name, key in names}}

    return ToolSpec(name, (doc.description or "").strip(), schema), bind, context


def _parameters(
    function: Callable[..., object], name: str
) -> tuple[str | None, list[inspect.Parameter], bool]:
    """The context's parameter, the model's parameters, and whether there is a `**` one."""
    context, parameters, open_ended = None, [], False
    # What functools.partial has fixed is not the model's to change.
    fixed = getattr(function, "keywords", {})
    for p in inspect.signature(function).parameters.values():
        if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) or p.name == "self":
            raise TeamError(
                f"Tool {name!r}: a model cannot pass {p.name!r} by name. Use named parameters, "
                "and for a method pass the bound one: tool(instance.method)."
            )
        if p.kind is p.VAR_KEYWORD:
            open_ended = not fixed
        elif CONTEXT_HINT.search(str(p.annotation)) or (p.name, p.annotation) == ("ctx", p.empty):
            context = p.name
        elif p.name not in fixed:
            hint = _evaluated(p.annotation, function)
            if CONTEXT_HINT.search(str(hint)):  # It went by an alias.
                context = p.name
            else:
                parameters.append(p.replace(annotation=hint))
    return context, parameters, open_ended


def _evaluated(hint: object, function: Callable[..., object]) -> object:
    """Only the model's parameters are evaluated, so other hints may name what is not imported."""
    original = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(original, "__globals__", None) or vars(sys.modules[original.__module__])
    holder = SimpleNamespace(
        __annotations__={"hint": Any if hint is inspect.Parameter.empty else hint}
    )
    return get_type_hints(holder, scope, include_extras=True)["hint"]
