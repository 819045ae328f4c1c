"""Takes a typed answer out of the Markdown code fence that a model put around it."""

import re

# The fence and its tag, such as `json`. On one line, a bare value could pass for a tag.
_OPENING = re.compile(r"(`{3,}+|~{3,}+)(?:[ \t]*+(?!true|false|null)[A-Za-z][\w+/-]*+)?")


def unfenced(text: str) -> str:
    """What is inside the fence, if all of `text` is one fenced block. Otherwise `text`."""
    text = text.removeprefix("\ufeff").strip()
    opening = _OPENING.match(text)
    if not opening or not text.endswith(opening[1], opening.end()):
        return text
    return text[opening.end() :].rstrip(text[0]).strip()
