"""The pure core, with no I/O, clock or randomness. Start reading at `machine/__init__.py`."""
