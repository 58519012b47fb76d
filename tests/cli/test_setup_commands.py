"""init, sizes, slurm-conf, boot-script and doctor, on a provider whose answers the test sets."""

import subprocess

import pytest

from nodemanager import clouds
from nodemanager.clouds.catalog import Catalog, CatalogRow
from nodemanager.clouds.ec2.driver import Ec2
from nodemanager.configuration import load
from nodemanager.model.findings import Finding, Level
from nodemanager.model.vms import Vm, VmState
from nodemanager.schedulers.slurm.adapter import Slurm
from tests.settings.samples import CONFIG, changed, write

SIZE = "      c7i.large: {cpus: 2, memory: 4GiB, price: 0.089}\n"
LARGER = "      c7i.xlarge: {cpus: 4, memory: 8GiB, price: 0.2, spot_price: 0.05}\n"
ROWS = [
    CatalogRow("g.large", 8, 4, 32768, 1, 250, 1.25),
    CatalogRow("new.large", 4, None, 8192),
    CatalogRow("c.small", 2, 1, 4096, 0, 0, 0.1),
    CatalogRow("=cmd()", 2, 1, 4096, 0, 0, 0.1),
]


@pytest.fixture
def config(tmp_path, monkeypatch):
    path = write(tmp_path, f"state_dir: state\n{CONFIG}")
    monkeypatch.setenv("NODEMANAGER_CONFIG", str(path))
    monkeypatch.setattr(Ec2, "catalog", lambda _: Catalog(ROWS, "From a list of 2025-01-01."))
    return path


@pytest.mark.parametrize("provider", clouds.provider_names())
def test_what_init_prints_serves_every_offline_command(cli, config, provider):
    config.write_text(cli("init", "--provider", provider).out)
    settings = load(config)
    assert {cloud.provider for cloud in settings.clouds.values()} == {provider}
    assert f"Feature=nodemanager={settings.cluster}" in cli("slurm-conf").out
    script = cli("boot-script", next(iter(settings.pools))).out
    assert "slurmd -Z" in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def test_init_names_the_providers(cli):
    outcome = cli("init", "--provider", "aws")
    assert outcome.status == 2
    assert "ec2" in outcome.err


def test_sizes_writes_the_very_catalog_that_the_file_names(cli, config):
    config.write_text(changed(CONFIG, "    sizes:\n" + SIZE, "    sizes: sizes.csv\n"))
    outcome = cli("sizes")
    assert outcome.out.startswith(
        "# From a list of 2025-01-01.\nname,cpus,cores,memory_mib,gpus,scratch_gb,price\n"
    )
    assert "\n#new.large,4,,8192,0,0,\n" in outcome.out
    assert "1 of 3" in outcome.err
    write(config.parent, outcome.out, "sizes.csv")
    assert list(load(config).pools["cpu"].sizes) == ["c.small", "g.large"]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("*.LARGE", ["g.large", "new.large"]),
        ("c.* g.*", ["c.small", "g.large"]),
        ("--min-cpus 3 --max-cpus 4", ["new.large"]),
        ("--min-memory 32G", ["g.large"]),
        ("--gpus", ["g.large"]),
        ("--no-gpus", ["c.small", "new.large"]),
        ("--max-price 1", ["c.small"]),
    ],
)
def test_sizes_filters(cli, config, options, names):
    assert [size["name"] for size in cli("sizes", "--json", *options.split()).json["sizes"]] == names


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("sizes nothing", 1, "none of the 4 sizes"),
        ("sizes --min-memory lots", 2, "--min-memory"),
        ("sizes --cloud gcp", 2, "name one of aws"),
        ("boot-script gpu", 2, "name one of cpu"),
        ("boot-script cpu --size huge", 2, "name one of c7i.large"),
        ("boot-script cpu --spot", 2, "spot_price"),
        ("doctor --pool cpu", 2, "--boot"),
        ("doctor --nodes 2", 2, "--boot"),
        ("doctor --boot --nodes 0", 2, "--nodes"),
        ("doctor --boot --user root", 2, "--nodes"),
        ("doctor --boot --nodes 2 --user no-such-user", 2, "no-such-user"),
        ("doctor --boot --nodes 2 --folder /no/such/folder", 2, "not a folder"),
    ],
)
def test_a_wrong_request_says_what_would_do(cli, config, arguments, status, words):
    outcome = cli(*arguments.split())
    assert (outcome.status, outcome.out) == (status, "")
    assert words in outcome.err


def test_boot_script_shows_the_size_and_market_asked_for(cli, config):
    extra = "    markets: [spot, on_demand]\n    boot: {before_join: mount /home}\n"
    config.write_text(CONFIG + LARGER + extra)
    assert all(words in cli("boot-script", "cpu").out for words in ("CPUs=2", "mount /home"))
    assert "market=spot" not in cli("boot-script", "cpu", "--size", "c7i.xlarge").out
    assert all(words in cli("boot-script", "cpu", "--spot").out for words in ("CPUs=4", "market=spot"))


@pytest.fixture
def findings(config, monkeypatch):
    found = []
    monkeypatch.setattr(Slurm, "diagnose", lambda *_: [Finding(Level.OK, "Slurm version", "fine")])
    monkeypatch.setattr(Ec2, "diagnose", lambda _: found)
    monkeypatch.setattr(Ec2, "list_vms", lambda _: [])
    monkeypatch.setattr(Ec2, "launch", lambda *_: pytest.fail("a VM was launched"))
    return found


@pytest.mark.parametrize(("level", "status"), [(Level.WARNING, 0), (Level.ERROR, 1)])
def test_doctor_shows_each_fix_and_fails_only_on_an_error(cli, findings, level, status):
    findings.append(Finding(level, "image", "[red]gone\x1b", "build one"))
    outcome = cli("doctor")
    assert outcome.status == status
    assert f"{level:<9}aws: image: [red]gone\\x1b\n         cure: build one\n" in outcome.out
    report = cli("doctor", "--json").json
    assert (report["errors"], report["findings"][-1]["cure"]) == (status, "build one")


def test_doctor_warns_of_a_state_dir_that_cannot_be_made(cli, config, findings):
    assert cli("doctor", "--json").json["warnings"] == 0
    (config.parent / "state").touch()
    assert "warning  state_dir" in cli("doctor").out


def test_doctor_boots_nothing_after_an_error(cli, findings):
    findings.append(Finding(Level.ERROR, "image", "gone"))
    assert "launch: not tried" in cli("doctor", "--boot").out


@pytest.mark.parametrize("limit", ["max_nodes: 1", "max_nodes: 9\n  max_price_per_hour: 0.1"])
def test_doctor_boots_nothing_past_a_limit(cli, config, findings, monkeypatch, limit):
    config.write_text(changed(CONFIG, "max_nodes: 10", limit))
    vm = Vm("i-1", "n", VmState.RUNNING, 0, "cpu", "c7i.large", scheduler="ours")
    monkeypatch.setattr(Ec2, "list_vms", lambda _: [vm])
    monkeypatch.setattr(Slurm, "identify", lambda _: "ours")
    monkeypatch.setattr(Slurm, "read_nodes", lambda _: {})
    outcome = cli("doctor", "--boot")
    assert outcome.status == 1
    assert f"limits.{limit.split()[-2].strip(':')}" in outcome.out
