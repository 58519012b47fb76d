"""`limits.account_budgets`: the jobs of an account that has spent its budget neither buy nor keep a node."""

from collections.abc import Iterator, Mapping

from nodemanager.model.wishlist import Claim, JobVerdict, Verdict
from nodemanager.model.wording import money
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.settings.schema import Settings

SETTING = "limits.account_budgets"
_DRAIN_REASON = (
    f"only jobs of accounts that have spent their {SETTING} use it, so it takes no more jobs and then goes"
)


def refusals(settings: Settings, spent: Mapping[str, float]) -> dict[str, JobVerdict]:
    """Return the verdict on the jobs of each account that has spent its budget."""
    verdicts = {}
    for account, budget in settings.limits.account_budgets.items():
        if spent.get(account, 0.0) >= budget:
            setting = f"{SETTING}.{account}"
            reason = f"{setting} of {money(budget, settings.currency)} is spent for this month"
            verdicts[account] = JobVerdict(Verdict.BLOCKED, reason, setting=setting)
    return verdicts


def nodes_to_drain(inputs: PlanInput, claimed: Mapping[str, Claim]) -> Iterator[tuple[str, str]]:
    """Yield, with a reason, each node that only such jobs use. Left open, it would take one after another."""
    for node in inputs.ours:
        if not node.drainable or node.name in claimed:
            continue
        jobs = inputs.forecast.jobs_on.get(node.name, {}).values()
        if all(job.account in inputs.spent_accounts for job in jobs) and (jobs or node.drained_for_limit):
            yield node.name, _DRAIN_REASON
