"""Results go to stdout as Markdown, and progress to stderr."""

import sys
from collections.abc import Iterable, Sequence


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def paragraph(text: str) -> None:
    print(f"{text}\n", flush=True)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1
) -> None:
    """Prints nothing without rows. Columns after the first `labels` align right."""
    body = list(rows)
    if not body:
        return
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * w if i < labels else ":".rjust(w, "-") for i, w in enumerate(widths)]

    def line(row: Sequence[str]) -> str:
        cells = (
            cell.ljust(widths[i]) if i < labels else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        )
        return f"| {' | '.join(cells)} |"

    paragraph(f"### {title}")
    paragraph("\n".join(map(line, [header, rule, *body])))
