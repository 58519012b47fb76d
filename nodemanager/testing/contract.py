"""What the daemon may expect of every cloud. Each check takes a Rig."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nodemanager.model.errors import CloudError, Denied, QuotaReached, Refused, SoldOut, Throttled
from nodemanager.model.findings import Level
from nodemanager.model.vms import Vm, VmState, existing, scheduler_identity
from nodemanager.testing.rig import POOL, Call, Rig

Check = Callable[[Rig], None]

EVERY_CLOUD: list[Check] = []
EVERY_DRIVER: list[Check] = []
"""The checks that spoil replies, which the simulator's cloud does not have."""
EVERY_API: list[Check] = []
"""The checks of credentials, pages and images, which the `command` provider leaves to its program."""


def clause(scope: list[Check]) -> Callable[[Check], Check]:
    def add(check: Check) -> Check:
        scope.append(check)
        return check

    return add


def names(vms: Iterable[Vm]) -> list[str]:
    return sorted(vm.name for vm in vms)


def ids(vms: Iterable[Vm]) -> list[str]:
    return sorted(vm.id for vm in vms)


def unknown_outcome(call: Callable[..., object], *arguments: object) -> CloudError:
    with pytest.raises(CloudError) as caught:
        call(*arguments)
    assert not isinstance(caught.value, Refused), caught.value
    return caught.value


@clause(EVERY_CLOUD)
def a_listing_alone_tells_all_about_a_vm(rig: Rig) -> None:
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
def a_vm_names_its_scheduler_if_its_request_did(rig: Rig) -> None:
    identity = scheduler_identity("head")
    started = [*rig.connect().launch(replace(rig.request(), scheduler=identity))]
    started += rig.connect().launch(rig.request())
    rig.settle()
    assert [vm.scheduler for vm in started] == [identity, ""]
    assert {vm.id: vm.scheduler for vm in rig.connect().list_vms()} == {vm.id: vm.scheduler for vm in started}


@clause(EVERY_CLOUD)
def a_listing_has_every_page_and_launches_may_overlap(rig: Rig) -> None:
    rig.set_page_size(3)
    cloud, requests = rig.connect(), [rig.request() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        started = list(threads.map(cloud.launch, requests))
    assert [names(vms) for vms in started] == [request.names for request in requests]
    assert names(cloud.list_vms()) == sorted(request.names[0] for request in requests)


@clause(EVERY_CLOUD)
def a_replayed_launch_starts_nothing_even_after_a_restart(rig: Rig) -> None:
    cloud, request = rig.connect(), rig.request(2)
    first = cloud.launch(request)
    assert ids(cloud.launch(request)) == ids(rig.connect().launch(request)) == ids(first)
    assert rig.count() == 2


@clause(EVERY_CLOUD)
def a_partial_launch_is_final(rig: Rig) -> None:
    rig.set_quota(2)
    cloud, request = rig.connect(), rig.request(3)
    started = cloud.launch(request)
    assert 0 < len(started) == rig.count() < 3
    assert set(names(started)) < set(request.names)
    rig.set_quota(10)
    assert ids(rig.connect().launch(request)) == ids(started)
    assert rig.count() == len(started)


@clause(EVERY_CLOUD)
def a_lost_reply_is_an_unknown_outcome_that_a_replay_settles(rig: Rig) -> None:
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
def sold_out_is_raised_or_listed(rig: Rig) -> None:
    rig.set_capacity(0)
    cloud = rig.connect()
    try:
        cloud.launch(rig.request(2))
    except SoldOut:
        assert rig.count() == 0
    else:
        rig.settle()
        listed = cloud.list_vms()
        assert listed and all(vm.sold_out and vm.reason for vm in listed)
        assert {vm.state for vm in existing(listed)} <= {VmState.STOPPED}
        cloud.terminate(cloud.list_vms())
        rig.settle()
        assert rig.count() == 0


@clause(EVERY_CLOUD)
def the_last_of_the_capacity_can_be_had(rig: Rig) -> None:
    rig.set_capacity(1)
    cloud = rig.connect()
    cloud.launch(rig.request(2))
    rig.settle()
    assert [vm.state for vm in cloud.list_vms() if not vm.sold_out] == [VmState.RUNNING]


@clause(EVERY_CLOUD)
def a_wide_jobs_launch_is_all_or_nothing_or_else_keeps_what_it_gets(rig: Rig) -> None:
    rig.set_quota(2)
    cloud, request = rig.connect(), replace(rig.request(3), least=3)
    if rig.all_or_nothing:
        with pytest.raises(QuotaReached):
            cloud.launch(request)
        assert rig.count() == 0
    else:
        assert 0 < len(cloud.launch(request)) == rig.count() < 3
    rig.set_quota(10)
    request = replace(rig.request(3), least=3)
    assert names(cloud.launch(request)) == names(cloud.launch(request)) == request.names


@clause(EVERY_CLOUD)
def a_full_quota_is_a_refusal(rig: Rig) -> None:
    rig.set_quota(0)
    with pytest.raises(QuotaReached):
        rig.connect().launch(rig.request(2))
    assert rig.count() == 0


@clause(EVERY_CLOUD)
def a_throttled_call_changes_nothing_and_can_be_repeated(rig: Rig) -> None:
    cloud, request = rig.connect(), rig.request()
    calls: tuple[tuple[Call, Callable[[], object], int, int], ...] = (
        ("launch", lambda: cloud.launch(request), 0, 1),
        ("list", cloud.list_vms, 1, 1),
        ("terminate", lambda: cloud.terminate(cloud.list_vms()), 1, 0),
    )
    for kind, call, before, after in calls:
        rig.throttle(kind)
        with pytest.raises(Throttled):
            call()
        rig.heal()
        assert rig.count() == before
        call()
        rig.settle()
        assert rig.count() == after


@clause(EVERY_CLOUD)
def an_unknown_id_does_not_stop_a_termination(rig: Rig) -> None:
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
def a_vm_that_is_not_ours_is_never_listed(rig: Rig) -> None:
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
def a_malformed_reply_is_never_an_empty_list(rig: Rig) -> None:
    cloud = rig.connect()
    for body in MALFORMED:
        for status in (200, 502):
            rig.spoil_reply("list", status, body)
            unknown_outcome(cloud.list_vms)


@clause(EVERY_DRIVER)
def a_malformed_answer_to_a_launch_is_an_unknown_outcome(rig: Rig) -> None:
    cloud = rig.connect()
    for body in ("", "{}", "<RunInstancesResponse><instancesSet/></RunInstancesResponse>"):
        rig.spoil_reply("launch", 200, body)
        unknown_outcome(cloud.launch, rig.request())


@clause(EVERY_DRIVER)
def a_call_that_hangs_or_finds_nobody_is_an_unknown_outcome(rig: Rig) -> None:
    rig.hang("list")
    assert "0.5 s" in str(unknown_outcome(rig.connect(timeout=0.5).list_vms))
    cloud = rig.connect()
    rig.cut_off()
    unknown_outcome(cloud.launch, rig.request())


@clause(EVERY_DRIVER)
def user_data_that_the_cloud_echoes_reaches_no_message(rig: Rig) -> None:
    cloud, request = rig.connect(), rig.request()
    script = cloud.boot_script(request)
    encoded = b64encode(script.encode()).decode()
    echo = f"Invalid value {encoded} or {json.dumps(script)} or {script}"
    rig.deny("launch", echo)
    with pytest.raises(Denied, match="Invalid value") as caught:
        cloud.launch(request)
    assert "hunter2" not in str(caught.value)
    assert encoded[-40:] not in str(caught.value)
    assert all("?" not in target or len(target) < 300 for target in rig.targets("launch"))


@clause(EVERY_DRIVER)
def doctor_passes_a_sound_setup_and_sees_a_dead_cloud(rig: Rig) -> None:
    findings = rig.connect().diagnose()
    assert findings[0].subject == "credentials"
    assert [finding for finding in findings if finding.level is Level.ERROR] == []
    assert rig.count() == 0
    rig.cut_off()
    access = rig.connect().diagnose()[0]
    assert (access.subject, access.level, bool(access.cure)) == ("credentials", Level.ERROR, True)


@clause(EVERY_API)
def an_expired_token_is_renewed_within_the_call(rig: Rig) -> None:
    cloud = rig.connect()
    cloud.list_vms()
    rig.expire_token()
    before = len(rig.targets("list"))
    assert list(cloud.list_vms()) == []
    assert len(rig.targets("list")) == before + 2


@clause(EVERY_API)
def a_page_that_fails_fails_the_whole_listing(rig: Rig) -> None:
    rig.set_page_size(3)
    cloud = rig.connect()
    for _ in range(4):
        cloud.launch(rig.request())
    rig.spoil_reply("list", 500, "", after=1)
    unknown_outcome(cloud.list_vms)


@clause(EVERY_API)
def a_wrong_image_is_denied_and_doctor_names_it(rig: Rig) -> None:
    if rig.wrong_image is None:
        pytest.skip("the rig has no `wrong_image`")
    cloud = rig.connect(rig.wrong_image)
    with pytest.raises(Denied):
        cloud.launch(rig.request())
    assert rig.count() == 0
    (image,) = [finding for finding in cloud.diagnose() if finding.subject == f"image of pool {POOL}"]
    assert image.level is Level.ERROR
    assert "launch.image" in image.cure


@clause(EVERY_API)
def doctor_compares_the_clock_even_when_it_is_refused(rig: Rig) -> None:
    rig.deny("list", "no", date="Sat, 01 Jan 2000 00:00:00 GMT")
    access, clock = rig.connect().diagnose()
    assert (access.level, clock.subject, clock.level) == (Level.ERROR, "clock", Level.ERROR)
    assert "ahead of" in clock.message


CONTRACT = (*EVERY_CLOUD, *EVERY_DRIVER, *EVERY_API)
