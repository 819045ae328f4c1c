"""`batonpass graph`: who is in a team, and who can transfer to whom."""

import sys
from contextlib import redirect_stdout
from enum import StrEnum
from typing import Annotated

import typer

from batonpass.cli.loading import TeamArgument, load_team
from batonpass.cli.terminal import show


class Format(StrEnum):
    tree = "tree"
    mermaid = "mermaid"
    dot = "dot"
    svg = "svg"


def command(
    team: TeamArgument,
    format: Annotated[
        Format, typer.Option("--format", "-f", case_sensitive=False, help="How to draw it.")
    ] = Format.tree,
) -> None:
    """Draw a team, with the transfers that the engine allows. Calls no model."""
    from batonpass.diagrams import team_graph, to_dot, to_mermaid, to_svg, to_tree

    draw = {"tree": to_tree, "mermaid": to_mermaid, "dot": to_dot, "svg": to_svg}[format]
    # Whatever the team's file prints must not reach the program that this is piped into.
    with redirect_stdout(sys.stderr):
        graph = team_graph(load_team(team))
    if format is Format.tree:
        show(draw(graph))
    else:
        typer.echo(draw(graph).encode())  # These formats are UTF-8, whatever the locale.
