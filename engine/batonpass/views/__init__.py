"""From the log to what one agent is shown. A view is derived, never stored or parsed back."""
