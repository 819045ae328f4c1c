"""The parts that every SVG picture is made of. They need no script or style sheet.

Ink is `currentColor` and fills are translucent, so a picture suits light and dark pages alike.
"""

from collections.abc import Iterable
from html import escape
from unicodedata import east_asian_width

from batonpass.diagrams.labels import line

BLUE, GREEN, AMBER, VIOLET, RED = "#3b82f6", "#10a37f", "#d97706", "#a06cf0", "#e5484d"


def picture(width: float, height: float, label: str, shapes: Iterable[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'role="img" aria-label="{escape(line(label))}" font-family="system-ui,sans-serif" '
        f'font-size="12" fill="currentColor" style="max-width:100%">{"".join(shapes)}</svg>'
    )


def text(x: float, y: float, words: str, room: float, attributes: str = "") -> str:
    """`words`, cut to about `room` pixels. More of them show on hover."""
    whole = shown = line(words, 1000)
    for index, character in enumerate(whole):
        room -= 12 if east_asian_width(character) in "WF" else 8.5 if character.isupper() else 6.7
        if room < 0:
            shown = whole[: max(index - 1, 0)] + "…"
            break
    hover = f"<title>{escape(whole)}</title>" if shown != whole else ""
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(shown)}{hover}</text>'


def box(x: float, y: float, width: float, height: float, colour: str, thick: bool = False) -> str:
    return (
        f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="7" fill="{colour}" '
        f'fill-opacity=".07" stroke="{colour}" stroke-width="{2.5 if thick else 0.8}" '
        'pointer-events="none"/>'
    )


def stroke(path: str, colour: str, dashed: bool, hover: str = "") -> str:
    dashes = ' stroke-dasharray="4 3"' if dashed else ""
    about = f"<title>{escape(hover)}</title>" if hover else ""
    return (
        f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.5"{dashes}>{about}</path>'
    )


def head(x: float, y: float, direction: int, colour: str) -> str:
    return f'<path d="M{x} {y}l{-8 * direction} -4v8z" fill="{colour}"/>'
