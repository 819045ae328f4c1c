"""Lets a notebook draw a team or a result."""

from importlib import import_module


class Drawable:
    __slots__ = ()

    def _repr_html_(self) -> str:
        # The drawing code lies above the core, and is loaded only when a notebook asks for it.
        return str(import_module("batonpass.diagrams.notebook").html(self))
