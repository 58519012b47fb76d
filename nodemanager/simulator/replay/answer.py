"""Words the answer that opens a report: the cost, the period, the saving, the waits and what to change."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from nodemanager.files.durations import format_duration
from nodemanager.model.wording import counted, money
from nodemanager.simulator.replay.baselines import BASELINES, BaselineRun
from nodemanager.simulator.replay.changes import Change, changes_for
from nodemanager.simulator.replay.policy_search import TuningResult
from nodemanager.simulator.replay.runner import UNIX_SINCE
from nodemanager.simulator.replay.runs import Run
from nodemanager.simulator.replay.scenario import Scenario

_CHANCE_SHARE = 0.02
"""A difference in cost up to this share can come from where a few long jobs happen to land."""

_Outcome = Run | TuningResult


class Saving(NamedTuple):
    """How one outcome compares with another. A negative `amount` is a loss."""

    against: str
    against_cost: float
    against_mean_wait: float
    amount: float
    share: float
    added_wait: float

    @classmethod
    def of(cls, ours: _Outcome, theirs: _Outcome, against: str) -> "Saving":
        amount = theirs.cost - ours.cost
        share = amount / theirs.cost if theirs.cost else 0.0
        return cls(against, theirs.cost, theirs.mean_wait, amount, share, ours.mean_wait - theirs.mean_wait)

    def sentence(self, currency: str) -> str:
        difference = f"{money(abs(self.amount), currency)} ({abs(self.share):.1%})"
        effect = f"saves {difference}" if self.amount >= 0 else f"costs {difference} more"
        waits = format_duration(abs(self.added_wait)) + (" longer" if self.added_wait > 0 else " less")
        return (
            f"Against {self.against}, at {money(self.against_cost, currency)}, that {effect}, "
            f"and a job waits {waits if round(self.added_wait, 1) else 'as long'} on average."
        )


@dataclass(frozen=True)
class Answer:
    """What a report opens with, on the page, in the terminal and in JSON alike."""

    currency: str
    period: tuple[float, float]
    sentences: Sequence[str]
    savings: Sequence[Saving]
    """The comparisons, the main one first."""
    warnings: Sequence[str]
    advice: str
    """The sentence that introduces `lines_to_change`, or says why there are none."""
    changes: Sequence[Change]
    lines_to_change: Sequence[str]
    prices: Sequence[str]
    notes: Sequence[str]

    def as_json(self) -> dict[str, Any]:
        start, end = self.period
        return {
            "answer": " ".join([*self.sentences, self.advice]),
            "warnings": list(self.warnings),
            "currency": self.currency,
            "period": {"start": start, "end": end, "seconds": end - start},
            "saving": self.savings[0]._asdict() if self.savings else None,
            "savings": [saving._asdict() for saving in self.savings],
            "changes": [change._asdict() for change in self.changes],
            "prices": list(self.prices),
            "notes": list(self.notes),
        }


def for_replay(
    scenario: Scenario, run: Run, baselines: Sequence[BaselineRun], with_defaults: TuningResult | None
) -> Answer:
    """Return the answer of `simulate`. It advises the default policy if that is clearly cheaper."""
    site, currency = scenario.site, scenario.site.settings.currency
    changes: list[Change] = []
    advice = "This replay suggests no line to change. `nodemanager tune` searches for cheaper settings."
    if with_defaults and with_defaults.choice and with_defaults.never_ran <= run.never_ran:
        saving = Saving.of(with_defaults, run, "the present settings")
        if saving.share > _CHANCE_SHARE:
            changes = list(changes_for(site, with_defaults.choice))
            cost = money(with_defaults.cost, currency)
            advice = f"The default policy would cost {cost}. {saving.sentence(currency)} To use it:"
    return _answer(scenario, "with nodemanager", run, [], baselines, [], advice, changes)


def for_tuning(
    scenario: Scenario,
    chosen: TuningResult,
    present: TuningResult,
    baselines: Sequence[BaselineRun],
    max_wait_s: float,
) -> Answer:
    """Return the answer of `tune`."""
    saving = Saving.of(chosen, present, "the present settings")
    target, warnings = format_duration(max_wait_s) if max_wait_s < math.inf else "", []
    if chosen.mean_wait > max_wait_s:
        warnings.append(
            f"The target is missed: no settings that were tried keep the mean wait within {target} "
            f"(--max-wait). These are the quickest, at {format_duration(chosen.mean_wait)}; try `min_nodes`, "
            "higher limits or a quicker boot."
        )
    if saving.amount < 0:
        reason = f"whose mean wait of {format_duration(present.mean_wait)} is over --max-wait ({target})"
        if present.never_ran > chosen.never_ran:
            reason = f"under which {counted(present.never_ran, 'job')} never ran"
        loss = money(-saving.amount, scenario.site.settings.currency)
        warnings.append(
            f"These settings cost {loss} ({-saving.share:.1%}) more than the present ones, {reason}."
        )
    if chosen is present or not chosen.choice:
        advice = "Change nothing: no settings that were tried do better than the present ones."
        return _answer(scenario, "with the present settings", chosen, [], baselines, warnings, advice, [])
    caveat = ""
    if 0 <= saving.share <= _CHANCE_SHARE and present.mean_wait <= max_wait_s:
        caveat = "So small a saving may be chance; confirm it on another month. "
    changes = list(changes_for(scenario.site, chosen.choice))
    how, advice = "with the changes below", "The lines to change:"
    return _answer(scenario, how, chosen, [saving], baselines, warnings, advice, changes, caveat)


def _answer(
    scenario: Scenario,
    how: str,
    outcome: _Outcome,
    savings: Sequence[Saving],
    baselines: Sequence[BaselineRun],
    warnings: Sequence[str],
    advice: str,
    changes: Sequence[Change],
    caveat: str = "",
) -> Answer:
    site, workload, currency = scenario.site, scenario.workload, scenario.site.settings.currency
    savings = [*savings, *(Saving.of(outcome, each.run, _title(each)) for each in baselines)]
    if ran := len(workload.jobs) - outcome.never_ran:
        opening = (
            f"{counted(ran, 'job')} over {_period(*workload.period)} would cost "
            f"{money(outcome.cost, currency)} {how}, at a mean wait of {format_duration(outcome.mean_wait)}."
        )
    else:
        opening, savings = "No job of this history can run on these settings, so there is no answer.", []
        advice, changes, caveat = "Mend what the warnings name, and replay the history again.", [], ""
    lines = list(map(str, changes))
    if ran and not site.document.path:
        advice = (
            f"To use these settings, start from `nodemanager init --provider {site.provider}`, "
            "choose your `limits`, and replace these keys:"
        )
        lines = [*site.starter_lines(), *lines]
    return Answer(
        currency=currency,
        period=workload.period,
        sentences=[opening, *(saving.sentence(currency) for saving in savings)],
        savings=savings,
        warnings=[*warnings, *_unfinished(outcome, baselines), *scenario.warnings()],
        advice=caveat + advice,
        changes=changes,
        lines_to_change=lines,
        prices=site.prices,
        notes=[*scenario.notes(), *_unlike_terms(scenario, baselines)],
    )


def _title(baseline: BaselineRun) -> str:
    tuning = baseline.run.policy.removeprefix(f"{baseline.name}, ")
    return f"{BASELINES[baseline.name].title} {baseline.setting} ({tuning})"


def _period(start: float, end: float) -> str:
    length = counted(round((end - start) / 86400), "day") if end - start > 7 * 86400 else None
    length = length or format_duration(end - start)
    if start < UNIX_SINCE:
        return length
    days = dict.fromkeys(f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d}" for at in (start, end))
    return f"{length} ({' to '.join(days)})"


def _unfinished(outcome: _Outcome, baselines: Sequence[BaselineRun]) -> Iterator[str]:
    if outcome.never_ran:
        yield (
            f"{counted(outcome.never_ran, 'job')} never ran, because a limit stops them or they were always "
            "reclaimed. The cost and the waits leave them out."
        )
    for baseline in baselines:
        if baseline.run.never_ran != outcome.never_ran:
            ran = counted(len(baseline.run.jobs) - baseline.run.never_ran, "job")
            yield f"{_title(baseline)} ran {ran}, so its cost is for other work than ours."


def _unlike_terms(scenario: Scenario, baselines: Sequence[BaselineRun]) -> Iterator[str]:
    if baselines and any(pool.min_nodes or pool.schedule for pool in scenario.site.settings.pools.values()):
        yield "Our cost includes the nodes that `min_nodes` keeps up. The baselines keep none."
    if not scenario.site.document.path:
        yield "No limit on nodes or spending was applied."
