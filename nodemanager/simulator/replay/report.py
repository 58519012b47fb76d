"""Writes the HTML reports of `simulate` and `tune`. Each is one self-contained file."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from nodemanager.files.units import format_duration
from nodemanager.model.wording import money
from nodemanager.simulator.replay.answer import Answer
from nodemanager.simulator.replay.charts import Axis, Chart, Point
from nodemanager.simulator.replay.figures import Span, means
from nodemanager.simulator.replay.runs import Run
from nodemanager.simulator.replay.study import Study

_SLOTS = 400
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))
_WAIT_STEPS_S = (5, 15, 30, 60, 120, 300, 900, 3600)


class Timeline(NamedTuple):
    """A chart of one quantity over time."""

    title: str
    chart: Chart
    lines: list[list[Point]]
    """The points of each run."""
    is_money: bool


def write_report(study: Study, path: Path) -> None:
    runs = [study.run, *(baseline.run for baseline in study.baselines)]
    begin = min((job.submit for job in study.scenario.workload.jobs), default=0.0)
    end = max([begin + 60, *(vm.terminated for run in runs for vm in run.vms)])
    unit, seconds = next((each for each in _UNITS if end - begin > 3 * each[1]), _UNITS[-1])
    times = [(slot + 0.5) * (end - begin) / _SLOTS / seconds for slot in range(_SLOTS)]

    def timeline(title: str, spans: Callable[[Run], Iterable[Span]], is_money: bool = False) -> Timeline:
        series = [means(spans(run), begin, end, _SLOTS) for run in runs]
        chart = Chart(Axis.over(times, snug=True), Axis.over([max(values) for values in series]))
        return Timeline(title, chart, [list(zip(times, values, strict=True)) for values in series], is_money)

    timelines = [
        timeline("VMs", lambda run: ((vm.launched, vm.terminated, 1) for vm in run.vms)),
        timeline(
            "Waiting jobs", lambda run: ((j.submit, end if s is None else s, 1) for j, s, *_ in run.jobs)
        ),
        timeline(
            "Spend per hour",
            lambda run: ((vm.launched, vm.terminated, vm.offer.price) for vm in run.vms),
            is_money=True,
        ),
    ]
    render(
        "report.html",
        path,
        study.answer,
        s=study.summary,
        timelines=timelines,
        unit=unit,
        waits=_wait_counts(study.run),
    )


def _wait_counts(run: Run) -> dict[str, int]:
    labels = [*(f"up to {format_duration(step)}" for step in _WAIT_STEPS_S), "longer"]
    counts = dict.fromkeys(labels, 0)
    for wait in run.waits:
        counts[labels[bisect_left(_WAIT_STEPS_S, wait)]] += 1
    return counts


def render(template: str, path: Path, answer: Answer, **values: Any) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(
        duration=format_duration, money=partial(money, currency=answer.currency), whole="{:,}".format
    )
    path.write_text(pages.get_template(template).render(values, answer=answer), encoding="utf-8")
