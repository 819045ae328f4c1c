"""What `fuzz` and `replay` play on: a real runner that moves one step at a time."""
