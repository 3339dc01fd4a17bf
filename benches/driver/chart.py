"""The top rates as an SVG bar chart. Its own background suits light and dark pages."""

from .compare import Results
from .subjects import ONCEWARD, WORKLOADS, Subject

WIDTH = 720
MARGIN = 20
BAR_LEFT = 180
LONGEST_BAR = 460
ROW = 24
OURS, BASELINE = "#0969da", "#afb8c1"


def render(results: Results) -> str:
    rates = {key: results.rate(*key) for key in results.top_rate}
    scale = LONGEST_BAR / max(rates.values())
    title = "Requests a second on one core"
    y = 32
    shapes = [_text(MARGIN, y, title, 'font-size="16" font-weight="600"')]
    for workload in WORKLOADS:
        subjects = [subject for subject in Subject if (subject, workload) in rates]
        if not subjects:
            continue
        y += ROW + 10
        shapes.append(_text(MARGIN, y, workload.label, 'font-weight="600"'))
        for subject in subjects:
            y += ROW
            rate = rates[subject, workload]
            length = round(rate * scale)
            colour = OURS if subject in ONCEWARD else BASELINE
            shapes += [
                _text(BAR_LEFT - 10, y, subject.label, 'text-anchor="end"'),
                _bar(y - 13, length, colour),
                _text(BAR_LEFT + length + 8, y, f"{rate:,.0f}", 'text-anchor="start"'),
            ]
    height = y + MARGIN + 4
    body = "\n".join(shapes)
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" \
viewBox="0 0 {WIDTH} {height}" role="img" fill="#1f2328" font-size="13" \
font-family="system-ui, Helvetica, Arial, sans-serif">
<title>{title}</title>
<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>
{body}
</svg>
"""


def _text(x: int, y: int, content: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{content}</text>'


def _bar(y: int, length: int, colour: str) -> str:
    return (
        f'<rect x="{BAR_LEFT}" y="{y}" width="{length}" height="17" fill="{colour}"/>'
    )
