"""Connections to other systems. Each needs the extra of its own name."""
