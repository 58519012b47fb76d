"""Pins the values that journals, schedulers, clouds and dashboards hold, and the public Python names.

A failure here means that an upgrade would break a site. Add to these lists, but never rename an entry.
"""

import dataclasses
from pkgutil import resolve_name

import pytest
from prometheus_client.parser import text_string_to_metric_families

from nodemanager.clouds import ENTRY_POINT_GROUP
from nodemanager.model.fleet import Cause
from nodemanager.model.machines import SPOT_FEATURE, OfferKey, cluster_feature, size_feature
from nodemanager.model.records import Decision, Kind, NodeRecord, Pause, Series
from nodemanager.model.snapshot import DrainState
from nodemanager.model.vms import Joining, LaunchRequest, ReasonCode
from nodemanager.model.wishlist import Verdict
from nodemanager.policy.node.states import NodeState
from nodemanager.web.metrics import exposition
from tests.support.worlds import started

VALUES = {
    DrainState: "open gate closed idle retiring lost interrupted terminating foreign",
    Kind: "launch adopt open close reopen drain cancel terminate gone lost repair learn wait problem recover "
    "steer",
    Cause: "idle room boot_failed sick stuck retired forced interrupted stopped lost",
    ReasonCode: "sold_out quota denied reclaimed",
    Series: "fleet work",
    Verdict: "starting booting blocked not_ready impossible",
    NodeState: "requested booting idle busy draining terminating drained lost unknown",
}
METRICS = {
    "nodes": "pool state",
    "nodes_held": "",
    "nodes_outdated": "",
    "price_per_hour": "pool",
    "price_without_work_per_hour": "pool",
    "usual_boot_seconds": "pool",
    "jobs_running": "",
    "jobs_waiting": "verdict",
    "jobs_blocked": "setting",
    "longest_wait_seconds": "verdict",
    "max_nodes": "",
    "max_price_per_hour": "",
    "currency_info": "currency",
    "budget": "",
    "budget_spent": "",
    "budget_committed": "",
    "info": "cluster_name version",
    "stale": "source",
    "standby": "holder",
    "problems": "kind",
    "problem_cost": "kind",
    "paused": "pool",
    "setbacks": "pool setting",
    "launches_total": "",
    "boot_failures_total": "",
    "drains_total": "cause",
    "drains_cancelled_total": "",
    "errors_total": "operation",
}
PUBLIC_NAMES = {
    "nodemanager": "__version__",
    "nodemanager.app": "Ports Service Service.steer Service.view check_identity identity start",
    "nodemanager.cli": "main",
    "nodemanager.clouds": "Account Driver Provider connect provider provider_names",
    "nodemanager.clouds:Driver": "list_vms launch terminate boot_script console catalog check_pool diagnose "
    "clock_offset access_cure tagged_vm launch_settings check_account read_quotas offers",
    "nodemanager.clouds.catalog": "Catalog",
    "nodemanager.journal": "JournalReader Lock MemoryJournal NewerJournal SqliteJournal lock",
    "nodemanager.model.errors": "CloudError Refused SoldOut QuotaReached Denied Throttled",
    "nodemanager.model.findings": "Finding Level",
    "nodemanager.model.machines": "OfferKey",
    "nodemanager.model.ports": "Cloud",
    "nodemanager.model.vms": "Vm VmState LaunchRequest Joining CLUSTER_TAG POOL_TAG SIZE_TAG TOKEN_TAG "
    "REVISION_TAG SCHEDULER_TAG",
    "nodemanager.settings.schema": "CloudSettings LaunchSettings",
    "nodemanager.testing": "CONTRACT Rig",
    "nodemanager.simulator.traces": "Trace TraceJob read_trace",
}
PUBLIC_FIELDS = {
    "nodemanager.clouds:Account": "cluster settings pools limits",
    "nodemanager.clouds:Provider": (
        "cloud_settings launch_settings driver example check_markets bundled_catalog"
    ),
    "nodemanager.model.findings:Finding": "level subject message cure",
    "nodemanager.model.machines:OfferKey": "pool size spot",
    "nodemanager.model.vms:Joining": "script on_notice details",
    "nodemanager.model.vms:LaunchRequest": "cluster token offer zone count revision joining scheduler least",
    "nodemanager.model.vms:Vm": "id name state launched_at pool size token revision zone spot sold_out "
    "scheduler reason reason_code",
    "nodemanager.clouds:Quota": "name limit takes",
}


def field_names(cls):
    names = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else cls._fields
    )
    return " ".join(names)


@pytest.mark.parametrize("enum", VALUES)
def test_stored_and_exported_values_are_unchanged(enum):
    assert {member.value for member in enum} >= set(VALUES[enum].split())


def test_the_journals_records_keep_their_fields_in_order():
    assert field_names(Pause) == "pool until reason by since"
    assert field_names(Decision) == "at kind reason nodes jobs by"
    assert field_names(NodeRecord) == (
        "name cloud pool size price launched_at token zone spot revision booted_for vm_id ready_at condemned "
        "ended_at user account on_demand_price earlier_prices reclaimed lost_s all_or_nothing"
    )


def test_vms_and_nodes_keep_their_names_tags_and_features():
    request = LaunchRequest("lab", "t0", OfferKey("cpu", "small"), "", 1, "r0", Joining("", "", {}))

    assert request.names == ["lab-t0-0"]
    assert request.tags == {
        "nodemanager-cluster": "lab",
        "nodemanager-pool": "cpu",
        "nodemanager-size": "small",
        "nodemanager-token": "t0",
        "nodemanager-revision": "r0",
    }
    assert dataclasses.replace(request, scheduler="s0").tags["nodemanager-scheduler"] == "s0"
    assert cluster_feature("lab") == "nodemanager=lab"
    assert (size_feature("small"), SPOT_FEATURE) == ("instancetype=small", "market=spot")


def test_metrics_keep_their_names_and_labels():
    world = started(max_nodes=1, limits={"budget": 500, "max_price_per_hour": 5})
    world.cloud.set_faults(sold_out={"small"})
    world.submit(cpus=2)
    world.submit(cpus=16)
    world.run_for(10)

    families = text_string_to_metric_families(exposition(world.service.view()).decode())
    labels = {sample.name: " ".join(sample.labels) for family in families for sample in family.samples}

    ours = {name: value for name, value in labels.items() if not name.startswith("process_")}
    assert ours == {f"nodemanager_{name}": value for name, value in METRICS.items()}


@pytest.mark.parametrize("owner", PUBLIC_NAMES)
def test_public_names_can_be_imported(owner):
    separator = "." if ":" in owner else ":"
    for name in PUBLIC_NAMES[owner].split():
        assert resolve_name(f"{owner}{separator}{name}") is not None


@pytest.mark.parametrize("name", PUBLIC_FIELDS)
def test_public_classes_keep_their_fields_in_order(name):
    assert field_names(resolve_name(name)) == PUBLIC_FIELDS[name]


def test_plug_ins_are_found_in_the_same_entry_point_group():
    assert ENTRY_POINT_GROUP == "nodemanager.providers"
