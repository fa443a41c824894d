"""Turns samples into a Markdown table and an SVG plot."""

import math
from dataclasses import dataclass
from html import escape
from statistics import median

from .rows import Row

OURS = "haul"
# For each row's name, each contender's figures. None at all means that it failed.
Samples = dict[str, dict[str, list[float]]]


@dataclass
class Verdict:
    row: Row
    rival: str  # the best; empty if the row has none
    score: float  # what the target is for

    @property
    def met(self) -> bool:
        if self.row.more_is_better:
            return self.score >= self.row.target
        return self.score <= self.row.target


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


def summary(figures: list[float]) -> str:
    """The median, and half of the range as a part of it."""
    if not figures:
        return "failed"
    middle = median(figures)
    if len(figures) == 1 or not middle:
        return number(middle)
    return f"{number(middle)} ±{(max(figures) - min(figures)) / 2 / middle:.0%}"


def table_line(row: Row, figures: dict[str, list[float]]) -> str:
    verdict = judge(row, figures)
    rival = ratio = ""
    if verdict and verdict.rival:
        rival = f"{summary(figures[verdict.rival])} ({verdict.rival})"
        ratio = f"{verdict.score:.2f}"
    cells = [
        row.name,
        row.unit,
        summary(figures.get(OURS, [])),
        rival,
        ratio,
        f"{'≥' if row.more_is_better else '≤'} {row.target:g}",
        "**not measured**" if not verdict else "yes" if verdict.met else "**no**",
        "; ".join(f"{name}: {summary(figures.get(name, []))}" for name in row.others),
    ]
    return f"| {' | '.join(cells)} |"


def table(rows: list[Row], samples: Samples) -> str:
    lines = [
        "| row | unit | haul | best rival | ratio | target | met | also |",
        "|---|---|--:|--:|--:|--:|---|---|",
        *(table_line(row, samples[row.name]) for row in rows),
    ]
    return "\n".join(lines) + "\n"


WIDTH, LEFT, RIGHT, TOP, LINE = 860, 210, 50, 66, 20
MET, MISSED = "#2b6cb0", "#c05621"


def advantage(row: Row, ratio: float) -> float:
    """A ratio, turned so that more is always better for haul."""
    return ratio if row.more_is_better else 1 / ratio


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def plot(rows: list[Row], samples: Samples) -> str:
    """A bar for each row that has a rival, on a logarithmic scale around 1."""
    judged = (judge(row, samples[row.name]) for row in rows)
    verdicts = [verdict for verdict in judged if verdict and verdict.rival]
    ratios = [advantage(v.row, ratio) for v in verdicts for ratio in (v.score, v.row.target)]
    low = math.floor(math.log2(min([0.5, *ratios])))
    high = math.ceil(math.log2(max([2.0, *ratios])))
    bottom = TOP + LINE * len(verdicts)

    def place(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + LINE}"'
        ' font-family="sans-serif" font-size="12">',
        box(0, 0, WIDTH, bottom + LINE, "white"),
        text(LEFT, 20, "How many times as fast as the row's best rival haul is."),
        text(LEFT, 36, "A black mark is the target. An orange bar misses it."),
    ]
    for ratio in (2.0**power for power in range(low, high + 1)):
        parts.append(box(place(ratio), TOP, 1, bottom - TOP, "#555" if ratio == 1 else "#ddd"))
        parts.append(text(place(ratio), TOP - 6, f"{ratio:g}×", "middle"))
    for index, verdict in enumerate(verdicts):
        y, ratio = TOP + index * LINE, advantage(verdict.row, verdict.score)
        start, end = sorted((place(1), place(ratio)))
        mark = place(advantage(verdict.row, verdict.row.target))
        parts += [
            text(LEFT - 8, y + 14, verdict.row.name, "end"),
            box(start, y + 4, max(end - start, 1), LINE - 8, MET if verdict.met else MISSED),
            box(mark - 1, y + 1, 2, LINE - 2, "black"),
            text(max(end, mark) + 6, y + 14, number(ratio)),
        ]
    return "\n".join([*parts, "</svg>\n"])
