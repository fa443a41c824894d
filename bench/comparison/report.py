"""Turns samples into Markdown tables and an SVG plot."""

import math
from dataclasses import dataclass
from html import escape
from statistics import median

from .rows import INSTRUCTIONS, Row

OURS = "haul"
TIMED_HEADING = "| row | unit | haul | compared with | ratio | also |\n|---|---|--:|--:|--:|---|"
COUNTED_HEADING = "| row | instructions a request | dearest part | ratio |\n|---|--:|--:|--:|"
# For each row's name, each contender's figures. None at all means that it failed.
Samples = dict[str, dict[str, list[float]]]


@dataclass
class Verdict:
    row: Row
    rival: str  # the best; empty if the row has none
    score: float  # what the target is for


def judge(row: Row, figures: dict[str, list[float]]) -> Verdict | None:
    """There is no verdict without every rival, since the missing one may be the best."""
    if not all(figures.get(name) for name in [OURS, *row.rivals]):
        return None
    ours = median(figures[OURS])
    if not row.rivals:
        return Verdict(row, "", ours)
    ranked = sorted(row.rivals, key=lambda name: median(figures[name]))
    best = ranked[-1] if row.more_is_better or row.mixture else ranked[0]
    return Verdict(row, best, ours / median(figures[best]))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def miss(row: Row, figures: dict[str, list[float]]) -> str | None:
    """Says how the row misses its target, if it does."""
    verdict = judge(row, figures)
    if not verdict:
        return "not measured"
    if row.target is None:
        return None
    if verdict.score >= row.target if row.more_is_better else verdict.score <= row.target:
        return None
    what = f"times {verdict.rival}" if verdict.rival else row.unit
    bound = "at least" if row.more_is_better else "at most"
    return f"{number(verdict.score)} {what}, but the target is {bound} {number(row.target)}"


def summary(figures: list[float]) -> str:
    """The median, and half of the range as a part of it."""
    if not figures:
        return "failed"
    middle = median(figures)
    if len(figures) == 1 or not middle:
        return number(middle)
    return f"{number(middle)} ±{(max(figures) - min(figures)) / 2 / middle:.0%}"


def figure_cells(row: Row, figures: dict[str, list[float]]) -> list[str]:
    """Our figure, the rival's, and their ratio."""
    verdict, ours = judge(row, figures), summary(figures.get(OURS, []))
    if not row.rivals:
        return [ours, "", ""]
    if not verdict:
        return [ours, "**not measured**", ""]
    return [ours, f"{summary(figures[verdict.rival])} ({verdict.rival})", f"{verdict.score:.2f}"]


def table(heading: str, lines: list[list[str]]) -> str:
    return "\n".join([heading, *(f"| {' | '.join(cells)} |" for cells in lines), ""])


def tables(rows: list[Row], samples: Samples) -> str:
    """One for the counts of instructions, after one for everything else."""
    timed, counted = [], []
    for row in rows:
        figures = samples[row.name]
        if row.unit == INSTRUCTIONS:
            counted.append([row.name, *figure_cells(row, figures)])
        else:
            also = "; ".join(f"{name}: {summary(figures.get(name, []))}" for name in row.others)
            timed.append([row.name, row.unit, *figure_cells(row, figures), also])
    both = [(TIMED_HEADING, timed), (COUNTED_HEADING, counted)]
    return "\n".join(table(heading, lines) for heading, lines in both if lines)


WIDTH, LEFT, RIGHT, TOP, LINE = 1080, 210, 330, 50, 20
FASTER, SLOWER = "#2b6cb0", "#c05621"


def advantage(row: Row, ratio: float) -> float:
    """A ratio, turned so that more is always better for haul."""
    return ratio if row.more_is_better else 1 / ratio


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def plot(rows: list[Row], samples: Samples) -> str:
    """A bar for each timed row that has a rival, on a logarithmic scale around 1."""
    judged = (judge(row, samples[row.name]) for row in rows if not row.exact)
    verdicts = [verdict for verdict in judged if verdict and verdict.rival]
    ratios = [advantage(verdict.row, verdict.score) for verdict in verdicts]
    low = math.floor(math.log2(min([0.5, *ratios])))
    high = math.ceil(math.log2(max([2.0, *ratios])))
    bottom = TOP + LINE * len(verdicts)

    def place(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + LINE}"'
        ' font-family="sans-serif" font-size="12">',
        box(0, 0, WIDTH, bottom + LINE, "white"),
        text(LEFT, 20, "How many times as fast haul is as what is named on the right."),
    ]
    for ratio in (2.0**power for power in range(low, high + 1)):
        parts.append(box(place(ratio), TOP, 1, bottom - TOP, "#555" if ratio == 1 else "#ddd"))
        parts.append(text(place(ratio), TOP - 6, f"{ratio:g}×", "middle"))
    for index, verdict in enumerate(verdicts):
        y, ratio = TOP + index * LINE, advantage(verdict.row, verdict.score)
        start, end = sorted((place(1), place(ratio)))
        parts += [
            text(LEFT - 8, y + 14, verdict.row.name, "end"),
            box(start, y + 4, max(end - start, 1), LINE - 8, FASTER if ratio >= 1 else SLOWER),
            text(end + 6, y + 14, number(ratio)),
            text(WIDTH - RIGHT + 40, y + 14, verdict.rival),
        ]
    return "\n".join([*parts, "</svg>\n"])
