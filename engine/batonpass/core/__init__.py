"""The pure core: no I/O, clock or randomness. Start reading at `events`, then `state`."""
