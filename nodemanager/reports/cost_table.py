"""A cost report as rows for a table or a spreadsheet."""

import csv
import io

from nodemanager.logs import printable
from nodemanager.reports import Report

PARTS = ("work", "boot", "idle")
COLUMNS = (*PARTS, "total")


def rounded(report: Report, digits: int) -> list[tuple[str, list[float]]]:
    """With a last row of totals. Each cell is rounded up or down so that, as printed, they add up."""
    scale = 10**digits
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
    """Without a row of totals, which a spreadsheet's own sum would count twice."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow((report["by"], *COLUMNS))
    writer.writerows((_as_text(row["name"]), *(row[column] for column in COLUMNS)) for row in report["rows"])
    return text.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, even a quoted one."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
