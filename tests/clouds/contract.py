"""What the daemon may expect of every cloud. Each check takes a rig from rigs.py."""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nodemanager.model.errors import CloudError, Denied, QuotaReached, Refused, SoldOut, Throttled
from nodemanager.model.findings import Level
from nodemanager.model.vms import VmState, scheduler_identity
from tests.clouds.rigs import POOL
from tests.support.stand_in import HANG, Response

EVERY_CLOUD, EVERY_DRIVER, EVERY_API = [], [], []
"""Each list is for fewer providers: the model has no replies to spoil, and a command has no credentials."""


def clause(scope):
    return lambda check: scope.append(check) or check


def names(vms):
    return sorted(vm.name for vm in vms)


def ids(vms):
    return sorted(vm.id for vm in vms)


def unknown_outcome(call, *arguments):
    with pytest.raises(CloudError) as caught:
        call(*arguments)
    assert not isinstance(caught.value, Refused), caught.value
    return caught.value


@clause(EVERY_CLOUD)
def a_listing_alone_tells_all_about_a_vm(rig):
    assert list(rig.connect().list_vms()) == []
    request = rig.request(2)
    started = rig.connect().launch(request)
    rig.settle()
    listed = rig.connect().list_vms()
    assert names(listed) == names(started) == request.names
    assert {vm.name: vm.id for vm in listed} == {vm.name: vm.id for vm in started}
    for vm in [*started, *listed]:
        assert (vm.pool, vm.size, vm.token, vm.revision) == (POOL, rig.size, request.token, "r1")
        assert (vm.zone, vm.spot, vm.sold_out) == (rig.zone, False, False)
        assert abs(vm.launched_at - rig.now()) < 600
    assert {vm.state for vm in listed} == {VmState.RUNNING}
    assert isinstance(rig.connect().console(listed[0]), str)


@clause(EVERY_CLOUD)
def a_vm_names_its_scheduler_if_its_request_did(rig):
    identity = scheduler_identity("head")
    started = [*rig.connect().launch(replace(rig.request(), scheduler=identity))]
    started += rig.connect().launch(rig.request())
    rig.settle()
    assert [vm.scheduler for vm in started] == [identity, ""]
    assert {vm.id: vm.scheduler for vm in rig.connect().list_vms()} == {vm.id: vm.scheduler for vm in started}


@clause(EVERY_CLOUD)
def a_listing_has_every_page_and_launches_may_overlap(rig):
    rig.set_page_size(3)
    cloud, requests = rig.connect(), [rig.request() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        started = list(threads.map(cloud.launch, requests))
    assert [names(vms) for vms in started] == [request.names for request in requests]
    assert names(cloud.list_vms()) == sorted(request.names[0] for request in requests)


@clause(EVERY_CLOUD)
def a_replayed_launch_starts_nothing_even_after_a_restart(rig):
    cloud, request = rig.connect(), rig.request(2)
    first = cloud.launch(request)
    assert ids(cloud.launch(request)) == ids(rig.connect().launch(request)) == ids(first)
    assert rig.count() == 2


@clause(EVERY_CLOUD)
def a_partial_launch_is_final(rig):
    rig.set_quota(2)
    cloud, request = rig.connect(), rig.request(3)
    started = cloud.launch(request)
    assert 0 < len(started) == rig.count() < 3
    assert set(names(started)) < set(request.names)
    rig.set_quota(10)
    assert ids(rig.connect().launch(request)) == ids(started)
    assert rig.count() == len(started)


@clause(EVERY_CLOUD)
def a_lost_reply_is_an_unknown_outcome_that_a_replay_settles(rig):
    cloud, request = rig.connect(), rig.request(2)
    rig.lose_reply("launch")
    unknown_outcome(cloud.launch, request)
    rig.heal()
    started = cloud.launch(request)
    assert 0 < len(started) == len(set(names(started))) == rig.count()
    rig.settle()
    rig.lose_reply("terminate")
    unknown_outcome(cloud.terminate, started)
    rig.heal()
    cloud.terminate(started)
    rig.settle()
    assert rig.count() == 0


@clause(EVERY_CLOUD)
def sold_out_is_raised_or_listed(rig):
    rig.set_capacity(0)
    cloud = rig.connect()
    try:
        cloud.launch(rig.request(2))
    except SoldOut:
        assert rig.count() == 0
    else:
        rig.settle()
        assert {(vm.state, vm.sold_out) for vm in cloud.list_vms()} == {(VmState.STOPPED, True)}
        cloud.terminate(cloud.list_vms())
        rig.settle()
        assert rig.count() == 0


@clause(EVERY_CLOUD)
def the_last_of_the_capacity_can_be_had(rig):
    rig.set_capacity(1)
    cloud = rig.connect()
    cloud.launch(rig.request(2))
    rig.settle()
    assert [vm.state for vm in cloud.list_vms() if not vm.sold_out] == [VmState.RUNNING]


@clause(EVERY_CLOUD)
def a_full_quota_is_a_refusal(rig):
    rig.set_quota(0)
    with pytest.raises(QuotaReached):
        rig.connect().launch(rig.request(2))
    assert rig.count() == 0


@clause(EVERY_CLOUD)
def a_throttled_call_changes_nothing_and_can_be_repeated(rig):
    cloud, request = rig.connect(), rig.request()
    for kind, call, before, after in (
        ("launch", lambda: cloud.launch(request), 0, 1),
        ("list", cloud.list_vms, 1, 1),
        ("terminate", lambda: cloud.terminate(cloud.list_vms()), 1, 0),
    ):
        rig.throttle(kind)
        with pytest.raises(Throttled):
            call()
        rig.heal()
        assert rig.count() == before
        call()
        rig.settle()
        assert rig.count() == after


@clause(EVERY_CLOUD)
def an_unknown_id_does_not_stop_a_termination(rig):
    cloud = rig.connect()
    doomed, kept = cloud.launch(rig.request(2))
    rig.settle()
    unknown = doomed._replace(id=doomed.id[:-4] + "0f0f")
    cloud.terminate([])
    cloud.terminate([unknown, doomed])
    rig.settle()
    assert ids(cloud.list_vms()) == [kept.id]
    cloud.terminate([doomed])
    assert cloud.console(unknown) == ""


@clause(EVERY_CLOUD)
def a_vm_that_is_not_ours_is_never_listed(rig):
    rig.add_stranger()
    rig.add_stranger(f"{rig.cluster}-2")
    assert list(rig.connect().list_vms()) == []
    assert rig.count() == 2


MALFORMED = [
    "",
    "null",
    "{}",
    "[]",
    "<html><body>Sign in to the proxy</body></html>",
    "<DescribeInstancesResponse/>",
    "<DescribeImagesResponse><reservationSet/></DescribeImagesResponse>",
    "<DescribeInstancesResponse><reservationSet><item/></reservationSet></DescribeInstancesResponse>",
    '{"vms": [{"id": "cut off", "na',
    json.dumps(
        dict.fromkeys(("vms", "items", "value", "servers")) | {"kind": "compute#instanceAggregatedList"}
    ),
    json.dumps({key: {} for key in ("vms", "items", "value", "servers")}),
    json.dumps({key: ["junk"] for key in ("vms", "items", "value", "servers")}),
]


@clause(EVERY_DRIVER)
def a_malformed_reply_is_never_an_empty_list(rig):
    cloud = rig.connect()
    for body in MALFORMED:
        for status in (200, 502):
            rig.server.inject("list", Response(status, body))
            unknown_outcome(cloud.list_vms)


@clause(EVERY_DRIVER)
def a_malformed_answer_to_a_launch_is_an_unknown_outcome(rig):
    cloud = rig.connect()
    for body in ("", "{}", "<RunInstancesResponse><instancesSet/></RunInstancesResponse>"):
        rig.server.inject("launch", Response(200, body))
        unknown_outcome(cloud.launch, rig.request())


@clause(EVERY_DRIVER)
def a_call_that_hangs_or_finds_nobody_is_an_unknown_outcome(rig):
    rig.server.inject("list", HANG)
    assert "0.5 s" in str(unknown_outcome(rig.connect(timeout=0.5).list_vms))
    cloud = rig.connect()
    rig.server.unreachable = True
    unknown_outcome(cloud.launch, rig.request())


@clause(EVERY_DRIVER)
def user_data_that_the_cloud_echoes_reaches_no_message(rig):
    cloud, request = rig.connect(), rig.request()
    script = cloud.boot_script(request)
    encoded = b64encode(script.encode()).decode()
    echo = f"Invalid value {encoded} or {json.dumps(script)} or {script}"
    rig.server.inject("launch", rig.refusal(echo))
    with pytest.raises(Denied, match="Invalid value") as caught:
        cloud.launch(request)
    assert "hunter2" not in str(caught.value)
    assert encoded[-40:] not in str(caught.value)
    assert all("?" not in sent.target or len(sent.target) < 300 for sent in rig.server.requests)


@clause(EVERY_DRIVER)
def doctor_passes_a_sound_setup_and_sees_a_dead_cloud(rig):
    findings = rig.connect().diagnose()
    assert findings[0].subject == "credentials"
    assert [finding for finding in findings if finding.level is Level.ERROR] == []
    assert rig.count() == 0
    rig.server.unreachable = True
    access = rig.connect().diagnose()[0]
    assert (access.subject, access.level, bool(access.cure)) == ("credentials", Level.ERROR, True)


@clause(EVERY_API)
def an_expired_token_is_renewed_within_the_call(rig):
    cloud = rig.connect()
    cloud.list_vms()
    rig.expire_token()
    before = len(rig.server.calls("list"))
    assert list(cloud.list_vms()) == []
    assert len(rig.server.calls("list")) == before + 2


@clause(EVERY_API)
def a_page_that_fails_fails_the_whole_listing(rig):
    rig.set_page_size(3)
    cloud = rig.connect()
    for _ in range(4):
        cloud.launch(rig.request())
    rig.server.inject("list", Response(500), after=1)
    unknown_outcome(cloud.list_vms)


@clause(EVERY_API)
def a_wrong_image_is_denied_and_doctor_names_it(rig):
    cloud = rig.connect(rig.wrong_image)
    with pytest.raises(Denied):
        cloud.launch(rig.request())
    assert rig.count() == 0
    (image,) = [finding for finding in cloud.diagnose() if finding.subject == f"image of pool {POOL}"]
    assert image.level is Level.ERROR
    assert "launch.image" in image.cure


@clause(EVERY_API)
def doctor_compares_the_clock_even_when_it_is_refused(rig):
    rig.server.inject("list", rig.refusal("no")._replace(headers={"Date": "Sat, 01 Jan 2000 00:00:00 GMT"}))
    access, clock = rig.connect().diagnose()
    assert (access.level, clock.subject, clock.level) == (Level.ERROR, "clock", Level.ERROR)
    assert "ahead of" in clock.message
