"""Pass rate against spend, as SVG."""

from math import ceil, floor, log10

from batonpass.diagrams.shapes import BLUE, GREEN, RED, picture, text
from batonpass.evals.figures import BASIS_IN_WORDS, Figures

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 820, 350, 52, 630, 30, 300
LABEL = 17


def plot(comparison: Figures) -> str:
    teams, basis = comparison.teams, comparison.basis
    step = _round_step(max(team.spend(basis) for team in teams) or 1)
    columns = floor(max(team.spend(basis) for team in teams) / step) + 1
    lowest = min(floor(min(team.pass_rate for team in teams) * 10 - 0.01), 8) / 10
    lowest = max(lowest, 0)

    def x(spend: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * spend / (step * columns), 1)

    def y(rate: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (rate - lowest) / (1 - lowest), 1)

    middle, end = 'text-anchor="middle" opacity=".7"', 'text-anchor="end" opacity=".7"'
    shapes = [
        text(4, 12, "pass rate", 100, 'opacity=".7"'),
        text(
            (LEFT + RIGHT) / 2, BOTTOM + 40, f"{BASIS_IN_WORDS[basis]} over one repeat", 300, middle
        ),
    ]
    for tenth in range(round(lowest * 10), 11):
        shapes.append(_rule(f"M{LEFT} {y(tenth / 10)}H{RIGHT}"))
        shapes.append(text(LEFT - 8, y(tenth / 10) + 4, f"{tenth * 10}%", 50, end))
    for spend in (step * column for column in range(columns + 1)):
        shapes.append(_rule(f"M{x(spend)} {TOP}V{BOTTOM}"))
        shapes.append(
            text(x(spend), BOTTOM + 18, f"{spend:,.10f}".rstrip("0").rstrip("."), 99, middle)
        )
    # Teams often tie, so names stand in a column of their own, each tied to its point by a line.
    row = 0.0
    ordered = sorted(teams, key=lambda team: (-team.pass_rate, team.spend(basis)))
    dots = []
    for index, team in enumerate(ordered):
        cx, cy = x(team.spend(basis)), y(team.pass_rate)
        row = max(min(cy - 12, BOTTOM - LABEL * (len(teams) - index)), row + LABEL)
        chosen = team.name == comparison.recommended
        colour = GREEN if chosen else RED if team.clearly_worse else BLUE
        leader = f"M{cx} {cy}L{min(cx + abs(row - cy), RIGHT + 8)} {row}H{RIGHT + 14}"
        shapes.append(f'<path d="{leader}" fill="none" stroke="{colour}" opacity=".55"/>')
        weight = 'font-weight="700"' * chosen
        shapes.append(text(RIGHT + 20, row + 4, team.name, WIDTH - RIGHT - 20, weight))
        dots.append(f'<circle cx="{cx}" cy="{cy}" r="{8 if chosen else 5}" fill="{colour}"/>')
    label = f"Pass rate against {BASIS_IN_WORDS[basis]} for each team"
    return picture(WIDTH, max(HEIGHT, ceil(row) + LABEL), label, [*shapes, *dots])


def _round_step(largest: float) -> float:
    """1, 2 or 5 times a power of ten, giving at most six divisions."""
    power = 10.0 ** floor(log10(largest / 5))
    return next(step for n in (1, 2, 5, 10) if largest / (step := n * power) <= 5)


def _rule(path: str) -> str:
    return f'<path d="{path}" stroke="currentColor" opacity=".12"/>'
