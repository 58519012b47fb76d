"""What each account has spent this month, for `limits.account_budgets`."""

from nodemanager.core.events import WorkMetered
from nodemanager.core.state import ClusterState
from nodemanager.model.wishlist import JobVerdict
from nodemanager.policy.plan import account_budgets

ACCOUNT_WORK = "account work"
"""The key of the journal's fact that holds the fields of the latest WorkMetered."""


def recover(state: ClusterState) -> None:
    if stored := state.recovered_facts.get(ACCOUNT_WORK):
        state.metered = WorkMetered(*stored)


def on_metered(state: ClusterState, event: WorkMetered) -> None:
    state.metered = event
    if refusals(state) != state.spent_accounts:
        state.request_plan()


def spent(state: ClusterState) -> dict[str, float]:
    """Return the work and the boots of each account that has a budget, as `cost --by account` counts them."""
    now, month = state.now.unix, state.monthly_cost.month(state.now.unix)
    work = state.metered.work if state.metered.month_start == month.start else {}
    amounts = {
        account: work.get(account, 0.0) + state.monthly_cost.ended_boots(account, month)
        for account in state.settings.limits.account_budgets
    }
    for node in state.all_nodes() if amounts else ():
        if node.record.account in amounts:
            amounts[node.record.account] += node.record.boot_cost_between(month.start, now)
    return amounts


def refusals(state: ClusterState) -> dict[str, JobVerdict]:
    return account_budgets.refusals(state.settings, spent(state))
