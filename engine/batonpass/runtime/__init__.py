"""The one loop, and the effects that it performs. Start reading at `turn`."""
