"""A VM's record holds the prices that it has had."""

from contextlib import closing
from random import Random

import pytest

from nodemanager.journal import SqliteJournal
from nodemanager.model.records import MOST_EARLIER_PRICES, NodeRecord

HOUR = 3600.0
RECORD = NodeRecord("lab-a-0", "site", "cpu", "small", 1.0, HOUR, vm_id="vm")


@pytest.mark.parametrize(
    ("start", "end", "cost"),
    [(0, 1.5, 0.5), (1.5, 2.5, 2), (2.25, 2.75, 1.5), (0, 9, 6), (5, 9, 0), (3, 2, 0)],
)
def test_each_stretch_of_time_costs_its_own_price(start, end, cost):
    record = RECORD.repriced(3.0, 2 * HOUR).repriced(2.0, 3 * HOUR)._replace(ended_at=4 * HOUR)
    assert record.cost_between(start * HOUR, end * HOUR) == cost


def test_a_clock_that_steps_back_adds_no_stretch():
    record = RECORD.repriced(3.0, 3 * HOUR).repriced(2.0, 2 * HOUR)
    assert (record.earlier_prices, record.price) == (((3 * HOUR, 1.0),), 2.0)


def test_a_year_of_hourly_changes_keeps_the_record_small_and_its_cost_exact():
    random, record, prices = Random(1), RECORD, [1.0]
    for hour in range(2, 8760):
        prices.append((1 if hour < 4000 else 2) + random.random() / 10)
        record = record.repriced(prices[-1], hour * HOUR)
    assert len(record.earlier_prices) == MOST_EARLIER_PRICES
    assert record.cost_between(0, 8760 * HOUR) == pytest.approx(sum(prices))
    assert record.cost_between(3900 * HOUR, 4620 * HOUR) == pytest.approx(sum(prices[3899:4619]), rel=0.005)


def test_the_journal_gives_the_prices_back(tmp_path):
    record = RECORD.repriced(3.0, 2 * HOUR)._replace(on_demand_price=4.0)
    with closing(SqliteJournal(tmp_path, 86400)) as journal:
        journal.write([record])
        assert list(journal.recall().nodes) == [record]
