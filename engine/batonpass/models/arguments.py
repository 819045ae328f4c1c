"""Checks the arguments that every model of an endpoint takes."""


def patience_problem(timeout: object, max_retries: object) -> str | None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        return f"timeout must be a positive number of seconds, not {timeout!r}."
    if max_retries is not None and not (isinstance(max_retries, int) and max_retries >= 0):
        return f"max_retries must be 0 or more, not {max_retries!r}."
    return None
