"""The `batonpass` command. Each subcommand is the function `command` in a module of its name."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from batonpass.cli.terminal import print_error
from batonpass.core.errors import BatonpassError

COMMANDS = ("new", "run", "chat", "log", "graph", "check", "compare", "serve", "worker")


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Run, inspect, prove and serve a team of agents.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in COMMANDS:
        if find_spec(f"{__name__}.{name}"):
            app.command(name)(import_module(f"{__name__}.{name}").command)
    return app


def main() -> None:
    try:
        build_app()(prog_name="batonpass")
    except BatonpassError as error:
        print_error(str(error))
        sys.exit(2)
