"""No setting that could make a cloud list other VMs may change while VMs are alive."""

import pytest

from nodemanager import app, clouds
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.records import NodeRecord
from nodemanager.settings.schema import CloudSettings
from tests.support.worlds import make_settings, run_jobs, started

LIVE = [NodeRecord("lab-abc-0", "site", "cpu", "small", 0.1, 0.0)]
TYPES = {
    name: clouds.provider(name).cloud_settings for name in ("azure", "command", "ec2", "gce", "openstack")
}
OWN_KEYS = [
    (name, key)
    for name, settings in TYPES.items()
    for key in settings.model_fields
    if key not in CloudSettings.model_fields and key not in ("console", "pricing_endpoint")
]


def with_cloud(provider, **changes):
    values = {key: "one" for name, key in OWN_KEYS if name == provider}
    cloud = TYPES[provider].model_construct(provider=provider, **values | changes)
    return make_settings().model_copy(update={"clouds": {"site": cloud}})


@pytest.mark.parametrize(("provider", "key"), OWN_KEYS)
def test_every_key_of_a_provider_is_fixed_while_vms_are_alive(provider, key):
    before, after = app.identity(with_cloud(provider)), with_cloud(provider, **{key: "two"})
    with pytest.raises(NodeManagerError, match="lab-abc-0"):
        app.check_identity(after, before, LIVE)
    app.check_identity(after, before, [])


@pytest.mark.parametrize("provider", TYPES)
def test_the_timings_may_change(provider):
    app.check_identity(with_cloud(provider, poll=1, timeout=1), app.identity(with_cloud(provider)), LIVE)


def test_a_start_with_another_program_is_refused_and_the_journal_holds_no_argument():
    world = started(clouds={"site": {"provider": "command", "command": ["rack", "--token=secret"]}})
    run_jobs(world)
    with pytest.raises(NodeManagerError, match=r"`clouds\.site\.command` has changed"):
        world.restart(make_settings())
    assert "secret" not in str(world.journal.facts)
