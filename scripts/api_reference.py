"""Writes the API reference, as Markdown, from the docstrings of the public names.

Describe an argument or a field under `Args:` or `Attributes:`, in a docstring below the field, or
by name, in backticks, in the text of its function or class. Only a function's required
arguments, such as the `graph` of `to_dot(graph)`, may be left to their names and types.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import griffe

ROOT = Path(__file__).parent.parent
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
PROTOCOLS = ["batonpass.stores.protocol.Store", "batonpass.core.messages.Model"]
FRAMEWORK_NAMES = ["model_config", "pytestmark"]
BUILT_BY_THE_ENGINE = [
    "Result",
    "ConversationState",
    "Usage",
    "Stream",
    "ToolContext",
    "Visit",
    "Tool",
    "Report",
    "Counterexample",
    "Comparison",
]
LINE_LENGTH = 80


@dataclass(frozen=True)
class Row:
    """One argument or field."""

    name: str
    type: str
    default: str
    meaning: str


@dataclass(frozen=True)
class Entry:
    """What the reference says of one public name."""

    name: str
    code: str
    text: str
    arguments: tuple[Row, ...] = ()
    fields: tuple[Row, ...] = ()
    members: tuple["Entry", ...] = ()
    bases: tuple[str, ...] = ()


@cache
def packages() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(search_paths=[ROOT / "engine", ROOT / "patterns"])
    loader.load("batonpass")
    loader.load("batonpass_patterns")
    return loader.modules_collection


def exported(module: str) -> dict[str, griffe.Object]:
    found = packages()[module]
    # A function may share its name with the submodule that it is imported from.
    members = {
        name: packages()[found.imports[name]] if name in found.imports else found[name]
        for name in sorted(map(str, found.exports), key=str.lower)
    }
    return {name: m.final_target if m.is_alias else m for name, m in members.items()}


@cache
def public_paths() -> set[str]:
    return {thing.path for module in MODULES for thing in exported(module).values()}


def entries(module: str) -> list[Entry]:
    return [entry(name, thing) for name, thing in exported(module).items()]


def entry(name: str, thing: griffe.Object) -> Entry:
    text, meanings = read_docstring(thing)
    if isinstance(thing, griffe.Class):
        return class_entry(name, thing)
    if isinstance(thing, griffe.Function):
        opening = f"{'async ' * ('async' in thing.labels)}def {thing.name}"
        code = signature(opening, thing.parameters, thing.returns)
        return Entry(name, code, text, arguments(thing.parameters, meanings))
    assert isinstance(thing, griffe.Attribute)
    is_alias = str(thing.annotation) == "TypeAlias"
    shown = f" = {thing.value}" if is_alias or not thing.annotation else f": {thing.annotation}"
    return Entry(name, thing.name + shown, text)


def class_entry(name: str, kind: griffe.Class) -> Entry:
    """Methods that a public base or protocol documents are left to its entry."""
    text, _ = read_docstring(kind)
    meanings = {"type": "Tells the kinds apart, in JSON too."}
    members: dict[str, griffe.Attribute | griffe.Function] = {}
    for base in reversed([kind, *kind.mro()]):
        meanings |= read_docstring(base)[1]
        meanings |= {k: read_docstring(m)[0] for k, m in base.attributes.items() if m.docstring}
        members |= {k: m for k, m in base.attributes.items() if is_public(m)}
        members |= {k: m for k, m in base.functions.items() if is_public(m)}

    bases = [base for base in kind.mro() if is_listed(base)][:1]
    for protocol in (packages()[path] for path in PROTOCOLS):
        if protocol is not kind and protocol.functions.keys() <= members.keys():
            bases.append(protocol)
    for base in bases:
        members = {k: m for k, m in members.items() if k not in base.all_members}

    parameters = griffe.Parameters() if name in BUILT_BY_THE_ENGINE else kind.parameters
    code = signature(kind.name, parameters) if len(parameters) else f"class {kind.name}"
    fields = [
        Row(key, type_of(member.annotation), "", meanings.get(key, ""))
        for key, member in members.items()
        if is_field(member) and key not in parameters
    ]
    methods = [entry(f"{name}.{k}", m) for k, m in members.items() if m.is_function]
    given, names = arguments(parameters, meanings), tuple(base.name for base in bases)
    return Entry(name, code, text, given, tuple(fields), tuple(methods), names)


def is_listed(thing: griffe.Object | None) -> bool:
    return thing is not None and thing.path in public_paths()


def is_public(member: griffe.Object) -> bool:
    hidden = member.name.startswith(("_", "test_")) or member.name in FRAMEWORK_NAMES
    return not hidden and not member.is_alias


def is_field(member: griffe.Object) -> bool:
    """What `__init__` merely assigns is internal, unless it has a docstring."""
    declared = member.labels & {"property", "class-attribute"}
    in_the_body = member.is_attribute and not member.lines[0].lstrip().startswith("self.")
    return member.is_attribute and bool(declared or in_the_body or member.docstring)


def read_docstring(thing: griffe.Object) -> tuple[str, dict[str, str]]:
    """Its text, and the meaning of each argument or field that it lists."""
    texts: list[str] = []
    meanings: dict[str, str] = {}
    for section in thing.docstring.parse("google", warnings=False) if thing.docstring else ():
        if section.kind.value in ("parameters", "attributes"):
            meanings |= {item.name.lstrip("*"): item.description for item in section.value}
        elif section.kind.value == "raises":
            texts += [f"Raises `{item.annotation}`: {item.description}" for item in section.value]
        elif section.kind.value == "admonition":  # A line that ends in a colon, and an example.
            texts.append(f"{section.title}:\n\n```python\n{section.value.contents}\n```")
        else:
            texts.append(section.value)
    if not texts and isinstance(thing.parent, griffe.Class):
        inherited = [b[thing.name] for b in thing.parent.mro() if thing.name in b.members]
        if inherited:
            return read_docstring(inherited[0])
    return "\n\n".join(texts), meanings


def visible(parameters: griffe.Parameters) -> list[griffe.Parameter]:
    """Those that a caller passes. Hypothesis passes a strategy's `draw`."""
    return [p for p in parameters if p.name not in ("self", "cls", "draw") and p.name[0] != "_"]


def named_in(annotation: object) -> Iterator[griffe.Object]:
    """What an annotation names that is batonpass's own, but not public."""
    for part in annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ():
        if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("batonpass."):
            found = packages()[part.canonical_path]
            found = found.final_target if found.is_alias else found
            if not is_listed(found):
                yield found


def type_of(annotation: object) -> str:
    """An annotation without private modules, and with private aliases spelt out."""
    text = re.sub(r"^Annotated\[(.*), \w+\(\w*\)\]$", r"\1", str(annotation or ""))
    for thing in named_in(annotation):
        if thing.is_module:
            text = re.sub(r"\b\w+\.(?=[A-Z])", "", text)
        elif isinstance(thing, griffe.Attribute) and str(thing.annotation) == "TypeAlias":
            text = re.sub(rf"\b{thing.name}\b", type_of(thing.value), text)
    return re.sub(r"Literal\[Literal\[(.*?)\]", r"Literal[\1", text)


def parts(module: str) -> list[Entry]:
    """The private classes that readers meet in public fields, such as an event's `Call`."""
    classes = [thing for thing in exported(module).values() if isinstance(thing, griffe.Class)]
    bases = [base for kind in classes for base in (kind, *kind.mro())]
    fields = [field for base in bases for field in base.attributes.values()]
    annotations = [field.annotation for field in fields if is_public(field) and is_field(field)]
    named = [thing for annotation in annotations for thing in named_in(annotation)]
    found = {t.name: t for t in named if t.is_class and t.path.startswith("batonpass.core.")}
    return [entry(name, found[name]) for name in sorted(found)]


def default_of(value: object) -> str:
    """A default as a caller would write it, without dataclasses' or pydantic's wrapping."""
    if isinstance(value, griffe.ExprCall) and value.function.canonical_name in ("field", "Field"):
        given = {a.name: a.value for a in value.arguments if isinstance(a, griffe.ExprKeyword)}
        factory = given.get("default_factory")
        return f"{factory}()" if factory else str(given.get("default", ""))
    return "" if value is None else str(value)


def stars(parameter: griffe.Parameter) -> str:
    kinds = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    return kinds.get(parameter.kind, "") if parameter.kind else ""


def arguments(parameters: griffe.Parameters, meanings: dict[str, str]) -> tuple[Row, ...]:
    return tuple(
        Row(
            stars(p) + p.name,
            type_of(p.annotation),
            "" if stars(p) else default_of(p.default),
            meanings.get(p.name, ""),
        )
        for p in visible(parameters)
    )


def signature(opening: str, parameters: griffe.Parameters, returns: object = None) -> str:
    written: list[str] = []
    for p, row in zip(visible(parameters), arguments(parameters, {}), strict=True):
        starred = any(part.startswith("*") for part in written)
        if p.kind is griffe.ParameterKind.keyword_only and not starred:
            written.append("*")
        typed = f"{row.name}: {row.type}" if row.type else row.name
        written.append(f"{typed} = {row.default}" if row.default else typed)
    by_position = sum(p.kind is griffe.ParameterKind.positional_only for p in visible(parameters))
    if by_position:
        written.insert(by_position, "/")
    closing = f") -> {type_of(returns)}" if returns else ")"
    line = f"{opening}({', '.join(written)}{closing}"
    if len(line) <= LINE_LENGTH:
        return line
    return "\n".join([f"{opening}(", *(f"    {part}," for part in written), closing])


def undocumented(found: Entry) -> Iterator[str]:
    """The names in an entry of which the reference would say nothing."""
    if not found.text:
        yield found.name
    is_function = found.code.startswith(("def ", "async def "))
    for row in found.arguments + found.fields:
        if is_function and not row.default:
            continue
        if not row.meaning and not re.search(rf"`\**{row.name.lstrip('*')}\b", found.text):
            yield f"{found.name}({row.name})"
    for member in found.members:
        yield from undocumented(member)


def markdown(found: Entry, level: int = 2) -> Iterator[str]:
    yield f"{'#' * level} `{found.name}` {{ #{found.name} }}"
    yield f"```python\n{found.code}\n```"
    yield found.text
    yield from (f"It is a kind of `{base}`." for base in found.bases)
    if described := [row for row in found.arguments if row.meaning]:
        yield table(["Argument", "Meaning"], [[f"`{r.name}`", r.meaning] for r in described])
    if found.fields:
        rows = [[f"`{r.name}`", r.type and f"`{r.type}`", r.meaning] for r in found.fields]
        yield table(["Field", "Type", "Meaning"], rows)
    for member in found.members:
        yield from markdown(member, level + 1)


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |" for line in lines)


def page(module: str) -> str:
    paragraphs = [f"# `{module}`", read_docstring(packages()[module])[0]]
    for found in entries(module):
        paragraphs += markdown(found)
    if private := parts(module):
        paragraphs += ["## Types of fields", "The fields above hold these. They are not exported."]
    for found in private:
        paragraphs += markdown(found, level=3)
    return "\n\n".join(paragraphs) + "\n"
