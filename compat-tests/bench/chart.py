"""The ratios to Debezium as a bar chart in SVG."""

import statistics
from html import escape

from bench.figures import Figure

_WIDTH, _LABEL_WIDTH, _BAR_WIDTH_MAX = 720, 260, 400
_TOP, _LINE_HEIGHT = 44, 26


def chart(workloads: list[list[list[Figure]]]) -> str:
    """A bar for the median of each figure that has a `bar`, and a mark at its goal. A workload is a list of runs."""
    charted = [same for runs in workloads for same in zip(*runs, strict=True) if same[0].bar]
    bars = [
        (same[0].bar, statistics.median(each.value for each in same), float(same[0].goal.removeprefix("≥ ")))
        for same in charted
    ]
    scale = _BAR_WIDTH_MAX / max((max(value, goal) for _, value, goal in bars), default=1)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_TOP + _LINE_HEIGHT * len(bars) + 8}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Times better than Debezium. The black mark is the goal.</text>',
    ]
    for number, (label, value, goal) in enumerate(bars):
        y, after = _TOP + _LINE_HEIGHT * number, _LABEL_WIDTH + max(value, goal) * scale + 8
        lines += [
            f'<text x="12" y="{y + 13}">{escape(label)}</text>',
            f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{value * scale:.0f}" height="17" fill="#4e93c9"/>',
            f'<rect x="{_LABEL_WIDTH + goal * scale - 1:.0f}" y="{y - 2}" width="2" height="21"/>',
            f'<text x="{after:.0f}" y="{y + 13}">{value:.1f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
