"""What the clients of an HTTP endpoint share: its address, their limits, and whose state it is."""

import hashlib
from urllib.parse import urlsplit


def host_of(url: str) -> str:
    """The host and port, without any password in the URL."""
    return urlsplit(url).netloc.rpartition("@")[2]


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        # Reading the port raises if it is no number.
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def origin_of(model: str, host: str, account: bytes) -> str:
    """Reasoning belongs to the account that it was made for. The log gets only a digest of that."""
    return f"{model}@{host}#{hashlib.sha256(account).hexdigest()[:12]}"


def limits_problem(timeout: object, max_retries: object) -> str | None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        return f"timeout must be a positive number of seconds, not {timeout!r}."
    if max_retries is not None and not (isinstance(max_retries, int) and max_retries >= 0):
        return f"max_retries must be 0 or more, not {max_retries!r}."
    return None
