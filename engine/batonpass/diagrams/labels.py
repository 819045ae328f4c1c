"""Other people's text as a label: on one line, of bounded length, and inert in each format."""

import re

# Controls, bidirectional overrides, lone surrogates, and the two characters that XML forbids.
HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Mermaid reads labels as Markdown, HTML and its own grammar at once, so ASCII punctuation is
# kept only where it is known to be harmless. It also takes "direction TB" for a statement,
# even inside quotes.
MERMAID = re.compile(
    r"(?P<plain>[,?']|(?<=[^\W_])[_-](?=[^\W_])|(?<=[^\W\d_])\.(?= |$))"
    r"|[!-/:-@\[-`{-~]|(?<=direction) "
)


def line(text: str, limit: int = 80) -> str:
    """`text` on one line of at most `limit` characters, with control characters spelled out."""
    text = HIDDEN.sub(_spell, " ".join(text[: limit * 20].split()))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def paragraph(text: str, limit: int = 20_000) -> str:
    """Like `line`, but line breaks and spacing are kept."""
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return "\n".join(HIDDEN.sub(_spell, row.expandtabs(4)) for row in text.splitlines())


def _spell(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]


def mermaid(text: str, limit: int = 80) -> str:
    # Mermaid marks its entities with these pairs even after decoding, so they must be parted.
    text = line(text, limit).replace("ﬂ°", "ﬂ\u200b°").replace("¶ß", "¶\u200bß")
    return MERMAID.sub(lambda found: found["plain"] or f"#{ord(found[0])};", text)


def dot(text: str, limit: int = 80) -> str:
    """For use inside double quotes, where Graphviz expands both escapes and entities."""
    return line(text, limit).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
