"""What is written down: events, commands, and the records and frozen values inside them."""
