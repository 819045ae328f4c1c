"""Finds the object that `file.py:name` or `module:name` names, in the user's own code."""

import importlib
import importlib.util
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from batonpass.cli.faults import explain
from batonpass.core.errors import TeamError, suggest


def load_object(spec: str, default_name: str, *, kind: tuple[type, ...] = (object,)) -> Any:
    """The object at `spec`. If it is missing, the error suggests the names that are of `kind`."""
    source, name = split(spec)
    module, name = load_module(source), name or default_name
    if not hasattr(module, name):
        if getattr(module, "__file__", None) is None:  # Python imports any folder.
            raise TeamError(_not_found(source))
        known = [n for n, v in vars(module).items() if isinstance(v, kind) and n[0] != "_"]
        hint = suggest(name, known) if known else f"Define it there: {name} = ..."
        raise TeamError(f"{source} defines no {name!r}. {hint}")
    return getattr(module, name)


def split(spec: str) -> tuple[str, str | None]:
    """A spec's file or module, and its name if it gives one. A path may hold colons too."""
    source, colon, name = spec.rpartition(":")
    return (source, name or None) if colon and (name.isidentifier() or not name) else (spec, None)


def load_module(source: str) -> ModuleType:
    """Import a file or a module, once. The working directory and a file's folder are importable."""
    _make_importable(Path.cwd())
    is_file = source.endswith(".py") or not all(part.isidentifier() for part in source.split("."))
    if is_file and not (source.endswith(".py") and os.path.isfile(source)):
        raise TeamError(_not_found(source))
    try:
        with redirect_stdout(sys.stderr):  # What it prints must not mix with a command's output.
            return (
                _load_file(Path(source).resolve()) if is_file else importlib.import_module(source)
            )
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise TeamError(_not_found(source)) from None
        raise TeamError(explain(error)) from error


def _load_file(path: Path) -> ModuleType:
    _make_importable(path.parent)
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    if len(parts) > 1 and path.stem.isidentifier():  # In a package, relative imports must work.
        _make_importable(root)
        if _leads_to(parts[0], root / parts[0] / "__init__.py"):
            return importlib.import_module(".".join(parts))
    # Its plain name lets a neighbour import the same module, unless another file has that name.
    name = path.stem if _leads_to(path.stem, path) else f"team_{crc32(bytes(path)):x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _leads_to(name: str, path: Path) -> bool:
    """Whether `import name` gives the file at `path`."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) == str(path)
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    return spec is not None and spec.origin == str(path)


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _not_found(source: str) -> str:
    for guess in (os.path.join(source, "team.py"), f"{source}.py"):
        if os.path.isfile(guess):
            return f"{source} is not a Python file. Did you mean {guess}?"
    return (
        f"There is no Python file or module {source!r}. Write file.py, file.py:name or "
        "module:name, or start a project with: batonpass new DIR"
    )
