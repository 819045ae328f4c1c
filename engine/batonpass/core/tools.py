"""Turns a plain function into a tool: a name, a schema and a validator."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema

from batonpass.core.errors import TeamError, suggest
from batonpass.core.messages import TRANSFER_TOOL, ToolSpec

P = ParamSpec("P")
R = TypeVar("R")
Deps = TypeVar("Deps", covariant=True)

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
CONTEXT_HINT = re.compile(r"(^|[.\[ |])ToolContext($|[\[\]' ,|])")


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[Deps]):
    """What a tool, a hook or an instructions function knows of the turn. No model sees it."""

    deps: Deps
    conversation: str = ""
    agent: str = ""
    task: str | None = None
    _call: str = field(default="", repr=False)

    @property
    def idempotency_key(self) -> str:
        """Unique to this tool call, and the same if `Resume()` runs the call again."""
        return hashlib.sha256(f"{self.conversation}\n{self._call}".encode()).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """What `tool` returns. Calling it calls the function."""

    spec: ToolSpec
    function: Callable[P, R]
    # From the arguments as JSON text to keyword arguments; raises ValueError.
    bind: Callable[[str], dict[str, Any]] = field(repr=False)
    context_parameter: str | None = None
    approval: bool | Callable[..., object] = False
    idempotent: bool = False
    timeout: float | None = None
    transfers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_tool_name(self.name)
        if self.timeout is not None and not self.timeout > 0:
            raise TeamError(f"Tool {self.name!r}: timeout must be above 0 seconds, or None.")
        schema = self.spec.parameters
        if callable(self.approval) and schema.get("additionalProperties") is False:
            known = [*schema.get("properties", ()), *filter(None, [self.context_parameter])]
            for p in inspect.signature(self.approval).parameters.values():
                variadic = p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
                if not variadic and p.default is p.empty and p.name not in known:
                    raise TeamError(
                        f"Tool {self.name!r}: approval= takes {p.name!r}, which is not one of "
                        f"its arguments. {suggest(p.name, known)}"
                    )

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def _is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool | Callable[..., object] = False,
    idempotent: bool = False,
    timeout: float | None = None,
    transfers: Sequence[str] = (),
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool | Callable[..., object] = False,
    idempotent: bool = False,
    timeout: float | None = None,
    transfers: Sequence[str] = (),
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Make a function, sync or async, a tool. Type hints and the docstring give the schema.

    Args:
        name: What the model calls it; the function's name by default.
        description: What the model is told; the docstring by default.
        approval: Whether a person must approve a call, or a function of its arguments that says.
        idempotent: Whether `Resume()` may run it again when a crash left its outcome unknown.
        timeout: Seconds after which the call is closed with its outcome unknown.
        transfers: The names for which it may return `transfer(name)`.
    """

    def build(function: Callable[P, R]) -> Tool[P, R]:
        if not callable(function):
            raise TeamError(f"{function!r} is not a tool. Pass a function.")
        original = getattr(function, "func", function)
        spec, bind, context = _read(function, name or getattr(original, "__name__", ""), original)
        if description is not None:
            spec = ToolSpec(spec.name, description, spec.parameters)
        targets = (transfers,) if isinstance(transfers, str) else tuple(transfers)
        return Tool(spec, function, bind, context, approval, idempotent, timeout, targets)

    return build if function is None else build(function)


def check_tool_name(name: str) -> None:
    if name == TRANSFER_TOOL:
        raise TeamError(
            f"A tool cannot be named {name!r}: the engine adds that one. Rename it, or have it "
            "declare @tool(transfers=[...]) and return transfer(name)."
        )
    if not TOOL_NAME.fullmatch(name):
        raise TeamError(
            f"Tool name {name!r} must be 1 to 64 letters, digits, '_' or '-'. "
            "Set one with tool(name=...)."
        )


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_Untitled)
    schema.pop("title", None)
    return schema


def _read(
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
