"""Puts other people's text on a terminal without letting it act there."""

import re
import sys

# C0 and C1 controls but for tab and newline, the bidirectional overrides, and lone surrogates.
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """`text` with each control character spelled out, as in `\\x1b`."""
    return ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def print_error(message: str) -> None:
    print(f"error: {safe(message)}", file=sys.stderr)
