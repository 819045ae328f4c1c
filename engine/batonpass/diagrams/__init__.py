"""Pictures of a team and of a conversation. Names and messages stay text in every format."""

from batonpass.diagrams.formats import to_dot, to_mermaid, to_tree
from batonpass.diagrams.graph import Edge, Graph, Node, team_graph
from batonpass.diagrams.sequence import sequence_diagram
from batonpass.diagrams.svg import to_svg

__all__ = [
    "Edge",
    "Graph",
    "Node",
    "sequence_diagram",
    "team_graph",
    "to_dot",
    "to_mermaid",
    "to_svg",
    "to_tree",
]
