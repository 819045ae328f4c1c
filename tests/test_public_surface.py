"""Pins what users may rely on. Run this file to rewrite the pin after adding something."""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import pytest
import typer
from pydantic import TypeAdapter

import batonpass
from batonpass.cli import build_app
from batonpass.server import create_app

PIN = Path(__file__).with_name("public_surface.txt")
MODULES = [
    "batonpass",
    "batonpass_patterns",
    *(
        f"batonpass.{name}"
        for name in ("rules", "stores", "evals", "diagrams", "server", "testing")
    ),
    *(f"batonpass.testing.{name}" for name in ("strategies", "stores")),
    *(f"batonpass.models.{name}" for name in ("errors", "profiles", "intent")),
    *(f"batonpass.integrations.{name}" for name in ("a2a", "mcp", "otel", "temporal")),
]


def exported():
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            yield f"{module.__name__}.{name}", getattr(module, name)


def signature(function):
    """Names, kinds and plain defaults. Annotations print differently in each Python."""

    def plain(p):
        simple = p.default is p.empty or isinstance(p.default, str | int | float | tuple | None)
        return p.replace(annotation=p.empty, default=p.default if simple else ...)

    parameters = inspect.signature(function).parameters.values()
    shown = [plain(p) for p in parameters if p.name != "self" and not p.name.startswith("_")]
    return str(inspect.Signature(shown)).replace("=Ellipsis", "=...")


def is_ours(kind):
    return kind.__module__.startswith("batonpass")


def describe(name, value):
    if inspect.isfunction(value):
        yield f"{name}{signature(value)}{' async' * inspect.iscoroutinefunction(value)}"
    elif not inspect.isclass(value) or hasattr(value, "model_fields") or "Conformance" in name:
        yield name
    elif issubclass(value, Exception) or getattr(value, "_is_protocol", False):
        yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
    else:
        yield f"{name}{signature(value)}"
    if inspect.isclass(value) and "Conformance" not in name:
        public = [found for _, found in exported()]  # What a public base gives is listed there.
        members = {
            k: v
            for kind in filter(is_ours, value.__mro__[::-1])
            if kind is value or kind not in public
            for k, v in vars(kind).items()
        }
        fields = (
            [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        for key, member in sorted(members.items()):
            if not key.startswith(("_", "model_")) and key not in fields:
                yield from describe(f"{name}.{key}", getattr(member, "__func__", member))


def shape(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " | ".join(map(shape, schema["anyOf"]))
    items = f"[{shape(schema['items'])}]" if schema.get("items") else ""
    return str(schema.get("const") or schema.get("enum") or schema.get("type", "any")) + items


def surface():
    for name, value in exported():
        yield from describe(name, value)
    records = batonpass.Event | batonpass.Finding | batonpass.Brief
    for record, schema in TypeAdapter(records).json_schema()["$defs"].items():
        for key, field in schema["properties"].items():
            default = f" = {field['default']!r}" if "default" in field else ""
            yield f"record {record}.{key}: {shape(field)}{default}"
    app = typer.main.get_command(build_app())
    for name, command in {"batonpass": app, **app.commands}.items():
        for parameter in command.params:
            yield f"cli {name} {' '.join(parameter.opts + parameter.secondary_opts)}"
    runner = batonpass.Runner(batonpass.Agent("a"), model=batonpass.FunctionModel(str))
    for route in create_app(runner).routes:
        if not route.path.startswith("/inspector/"):  # These change with the page.
            yield f"route {' '.join(sorted(getattr(route, 'methods', ['GET'])))} {route.path}"


def test_the_public_surface_is_as_pinned():
    assert list(surface()) == PIN.read_text(encoding="utf-8").splitlines()


def test_every_public_class_and_function_has_a_docstring_of_its_own():
    def documented(value):
        return value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")

    things = [(n, v) for n, v in exported() if inspect.isclass(v) or inspect.isfunction(v)]
    assert [name for name, value in things if not documented(value)] == []


@pytest.mark.parametrize(
    "name", [n for n, v in exported() if inspect.isclass(v) and issubclass(v, Exception)]
)
def test_every_error_has_the_one_base(name):
    assert issubclass(dict(exported())[name], batonpass.BatonpassError)


if __name__ == "__main__":
    PIN.write_text("".join(f"{line}\n" for line in surface()), encoding="utf-8")
