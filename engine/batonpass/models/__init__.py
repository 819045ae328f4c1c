"""Models that answer an agent's requests."""
