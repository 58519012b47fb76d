"""The real daemon on real Slurm, with a pool that takes its sizes and prices from EC2."""

import pytest

from tests.support.stand_in import Response

pytestmark = pytest.mark.slurm

SIZES = ["c5.large", "c4.large", "c5.2xlarge", "c8i.large"]


@pytest.fixture
def live(make_live):
    live = make_live(provider="ec2", pools={"cpu": {"sizes": None, "catalog": {"match": SIZES}}})
    live.cloud.prices = {"c5.large": 0.08, "c4.large": 0.09, "c5.2xlarge": 0.3}
    return live


def test_a_dominated_size_is_bought_when_the_others_sell_out(live):
    live.start("--dry-run")
    live.stop()
    assert not live.state_dir.exists()
    live.start()
    live.wait(lambda: len(live.templates()) == 2 * 16, "the templates of two sizes")
    live.cloud.capacity["c5.large"] = 0
    node = live.wait_running(job := live.submit("--mem=100"))
    assert live.cloud.find(node).size == "c4.large"

    def has_final_templates():
        """The first ones may be replaced, once the node has shown how much memory the size has."""
        rows = live.lab.run("scontrol", "-o", "-F", "show", "nodes").splitlines()
        ours = [row for row in rows if "State=FUTURE" in row and "instancetype=c4.large" in row]
        return len(ours) == 16 and all("RealMemory=4000" in row for row in ours)

    live.wait(has_final_templates, "the templates of the third")
    templates = live.templates()

    live.cloud.prices = {"c5.large": 0.07, "c4.large": 0.12, "c5.2xlarge": 0.35}
    assert live.cli("reload").status == 0
    live.wait(lambda: live.cli("status", "--json").json["price_per_hour"] == 0.12, "the new price")
    live.wait(lambda: "Weight=4000120" in live.lab.run("scontrol", "show", "node", node), "the new Weight")
    assert sorted(live.templates()) == sorted(templates)
    assert "0.07 USD to 0.35 USD" in live.cli("check").out
    findings = {each["subject"]: each["level"] for each in live.cli("doctor", "--json").json["findings"]}
    assert (findings["site: prices"], findings["pool cpu"]) == ("ok", "ok")
    live.complete(job)


def test_a_first_start_without_prices_comes_up_and_takes_them_when_they_come(live):
    live.configure(pools={"cpu": {"catalog": {"match": "c8i.large"}}})  # libcloud's list lacks it.
    live.cloud.inject("GetProducts", Response(503, "down"), times=1000)
    live.start(wait=False).wait_log("serves cluster")
    live.wait(lambda: "HTTP 503" in live.cli("status").out, "the problem")
    live.cloud.prices["c8i.large"] = 0.09
    live.cloud.heal()
    live.wait_log("has new sizes", timeout=200)
    live.wait(live.templates, "the templates")
    node = live.wait_running(job := live.submit("--mem=100"))
    assert live.cloud.find(node).size == "c8i.large"
    assert live.cli("status", "--json").json["problems"] == []
    live.complete(job)
