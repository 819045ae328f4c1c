"""What a user declares, and the compiled team that the machine runs on."""
