"""Formats a cost report as the rows of a table, or as CSV."""

import csv
import io

from nodemanager.logs import printable
from nodemanager.reports import Report

PARTS = ("work", "boot", "idle")
COLUMNS = (*PARTS, "total")


def rounded(report: Report) -> list[tuple[str, list[float]]]:
    """Return the report's rows and a last row of totals, rounded so that the printed figures add up.

    Every cell is rounded down, and then those with the largest remainders are rounded up.
    """
    # No cell may have more decimals than the total is printed with.
    total = report["total"]["total"]
    scale = 100 if total >= 1 else 1000 if total >= 0.1 else 10_000
    exact = [row[part] * scale for row in report["rows"] for part in PARTS]
    units = [int(amount) for amount in exact]
    by_remainder = sorted(range(len(exact)), key=lambda index: units[index] - exact[index])
    for index in by_remainder[: round(sum(exact)) - sum(units)]:
        units[index] += 1
    step = len(PARTS)
    rows = [(row["name"], units[index * step :][:step]) for index, row in enumerate(report["rows"])]
    rows.append(("Total", [sum(units[column::step]) for column in range(step)]))
    return [(name, [cell / scale for cell in (*cells, sum(cells))]) for name, cells in rows]


def cost_csv(report: Report) -> str:
    """Return the report as CSV. It has no row of totals, which a spreadsheet's own sum would count twice."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow((report["by"], *COLUMNS))
    writer.writerows((_as_text(row["name"]), *(row[column] for column in COLUMNS)) for row in report["rows"])
    return text.getvalue()


def _as_text(name: str) -> str:
    """Escape a name that starts like a formula, because a spreadsheet would run it even if it is quoted."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
