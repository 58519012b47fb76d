"""What the boot script does to a machine, with stand-ins for systemd, Slurm and the disks."""

import configparser
import gzip
import shutil
import subprocess
from random import Random

import pytest

from nodemanager import configuration, schedulers
from nodemanager.clouds import boot
from nodemanager.model.console import excerpt
from nodemanager.policy.offers import launch_request, make_offers, revision
from tests.slurm.rig import settings_for
from tests.support.catalogs import answer, catalog_config, save
from tests.support.machine import HOSTS, Machine

NODE = "lab-token-0"
EC2_DISK = "Amazon EC2 NVMe Instance Storage"


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as made:
        yield made


def script(size=(), pool=(), **keys):
    sizes = {"big": {"cpus": 8, "memory": "4GiB", "price": 1, "spot_price": 0.5, **dict(size)}}
    return script_for(settings_for(sizes, pool={"boot": keys, **dict(pool)}))


def script_for(settings):
    request = launch_request(
        settings, schedulers.connect(settings).joining, make_offers(settings)[0], "token", ""
    )
    return boot.compose(request, boot.known_name(NODE), notice="test -e notice")


def unit(machine, name):
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    parser.read_string((machine.units / f"nodemanager-{name}.service").read_text())
    return parser


def start(machine, name):
    """Run a unit's command, with as little environment as systemd gives it."""
    command = unit(machine, name)["Service"]["ExecStart"]
    return machine.run(f"exec env -i INVOCATION_ID=own {command}")


def slurmd_conf(machine):
    words = machine.calls("slurmd")[-1].split()
    return dict(word.split("=", 1) for word in words if "=" in word)


def add_process(machine, pid, comm, cmdline=""):
    machine.write(f"proc/{pid}/comm", f"{comm}\n")
    machine.write(f"proc/{pid}/cmdline", cmdline)


# Services


def test_without_systemd_slurmd_is_started_directly(machine):
    assert machine.run(script(conf_server="head:6817", slurmd_conf="MemSpecLimit=512")) == 0
    [call] = machine.calls("slurmd")
    assert call.startswith(f"-Z -N {NODE} --conf CPUs=8 ")
    assert " MemSpecLimit=512 State=DRAIN --conf-server head:6817" in call
    assert machine.calls("systemctl") == machine.calls("poweroff") == []


def test_with_systemd_each_process_is_an_enabled_unit_that_systemd_accepts(machine):
    machine.add_systemd()
    assert machine.run(script(pool={"markets": ["spot"]}, orphan_timeout="2h")) == 0
    names = [f"nodemanager-{name}.service" for name in ("spot", "orphan", "prepare", "slurmd")]
    verbs = ("enable --quiet", "restart")
    assert machine.calls("systemctl") == [f"{verb} {name}" for name in names for verb in verbs]
    assert machine.calls("slurmd") == []
    service = unit(machine, "slurmd")["Service"]
    assert (service["Delegate"], service["KillMode"], service["Restart"]) == ("yes", "process", "always")
    assert (service["LimitMEMLOCK"], service["TasksMax"]) == ("infinity", "infinity")
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    verified = subprocess.run(
        ["systemd-analyze", "verify", *names], cwd=machine.units, capture_output=True, text=True
    )
    assert (verified.returncode, "nodemanager" in verified.stderr) == (0, False), verified.stderr


def test_slurmd_gets_what_before_join_exported_and_its_own_units_identity(machine):
    machine.add_systemd()
    machine.stand_in("slurmd", 'echo "$SITE $INVOCATION_ID"')
    assert machine.run(script(before_join="export SITE='a $b'"), {"INVOCATION_ID": "cloud-init"}) == 0
    assert start(machine, "slurmd") == 0
    assert machine.console == "a $b own\n"
    assert " -D" in machine.calls("slurmd")[0]


def test_after_a_reboot_the_steps_run_once_more_even_if_the_cloud_runs_the_script_again(machine):
    machine.add_systemd()
    text = script(before_join="echo mounted >>log", health_check="echo checked >>log")
    assert [machine.run(text), start(machine, "prepare"), machine.run(text)] == [0, 0, 0]
    assert (machine.folder / "log").read_text().split() == ["mounted", "checked"] * 2
    assert machine.calls("systemctl").count("restart nodemanager-slurmd.service") == 1


def test_a_copy_of_a_nodes_disk_does_not_join_under_its_name(machine):
    machine.add_systemd()
    machine.write("sys/class/dmi/id/product_uuid", "first\n")
    assert [machine.run(script()), start(machine, "slurmd")] == [0, 0]
    machine.write("sys/class/dmi/id/product_uuid", "second\n")
    assert [start(machine, "prepare"), start(machine, "slurmd")] == [1, 1]
    assert len(machine.calls("slurmd")) == 1


def test_the_operators_text_stays_whole(machine):
    commands = "cat >made <<'END'\n# kept\n\n$HOME `id`\nEND\n:"
    assert machine.run(script(before_join=commands)) == 0
    assert (machine.folder / "made").read_text() == "# kept\n\n$HOME `id`\n"


# Failed boots


@pytest.mark.parametrize("key", ["before_join", "health_check"])
def test_a_failed_step_is_named_on_the_console_and_the_vm_powers_off(machine, key):
    assert machine.run(script(**{key: "trap : EXIT; echo no such export; exit 32"})) == 32
    assert excerpt(f"kernel\n{machine.console}" + "host key\n" * 40, 15) == [
        f"nodemanager: running {key}",
        "no such export",
        "nodemanager: the boot failed with status 32",
    ]
    assert (machine.calls("poweroff"), machine.calls("slurmd")) == ([""], [])


@pytest.mark.parametrize("has_job", [False, True])
def test_a_slurmd_that_keeps_ending_fails_the_boot_unless_a_job_runs(machine, has_job):
    machine.add_systemd()
    machine.stand_in("scontrol", "exit 1")
    machine.stand_in("systemctl", '[ "$1" != show ] || { echo >>looks; echo "NRestarts=$(wc -l <looks)"; }')
    machine.stand_in("journalctl", "echo fatal: no such GPU")
    add_process(machine, 7, "slurmstepd", "slurmstepd: [4.batch]" if has_job else "slurmstepd\0infinity")
    assert machine.run(script()) == (0 if has_job else 1)
    assert ("fatal: no such GPU" in machine.console, machine.calls("poweroff") == [""]) == (not has_job,) * 2


def test_a_failed_boot_spares_a_vm_whose_agent_runs_or_that_is_rebooting(machine):
    machine.stand_in("systemctl", "echo stopping")
    assert machine.run(script(before_join="false")) == 1
    machine.stand_in("systemctl", "echo running")
    add_process(machine, 7, "slurmd")
    assert machine.run(script(before_join="false")) == 1
    assert machine.calls("poweroff") == []


def test_an_excerpt_keeps_the_stage_and_the_end():
    output = [str(number) for number in range(20)]
    stage, failure = "[ 9.1] cloud-init[5]: nodemanager: running x", "nodemanager: the boot failed"
    assert excerpt("\r\n".join(output), 3) == ["17", "18", "19"]
    assert excerpt("\n".join([stage, *output, failure, "off"]), 4) == [stage, "...", "19", failure]
    assert excerpt("\n".join(["kernel", stage, *output]), 4) == [stage, "0", "...", "19"]


# Names


def test_the_host_takes_the_nodes_name_at_its_real_address(machine):
    machine.add_systemd()
    machine.write("etc/hosts", f"127.0.0.1 localhost {NODE}\n127.0.1.1 {NODE}\n10.77.0.1\thead # ours\n")
    assert machine.run(script()) == 0
    assert [line.split() for line in (machine.root / "etc/hosts").read_text().splitlines()] == [
        ["127.0.0.1", "localhost"],
        ["10.77.0.1", "head", "#", "ours"],
        ["10.77.9.9", NODE, "#", "nodemanager"],
    ]
    assert (machine.calls("hostname")[0], (machine.root / "etc/hostname").read_text()) == (NODE, f"{NODE}\n")


def test_each_step_starts_with_slurms_present_addresses_and_even_without_an_answer(machine):
    def step(sinfo):
        machine.stand_in("sinfo", sinfo)
        assert machine.run(f"echo credential | {wrapper}") == 0
        assert machine.console == "credential\n"
        return (machine.root / "etc/hosts").read_text().replace(" # nodemanager", "").removeprefix(HOSTS)

    machine.stand_in("slurmstepd", "cat")
    assert machine.run(script()) == 0
    wrapper = machine.calls("slurmd")[0].partition(" -d ")[2]
    answer = "10.77.1.2 b\n10.77.1.1 a\n10.77.1.1 a\nfd00::1 c\nstatic static\n10.77.1.4 d localhost"
    assert step(f"echo '{answer}'") == "10.77.1.1 a\n10.77.1.2 b\nfd00::1 c\n"
    assert step("echo 10.77.1.2 e") == "10.77.1.2 e\n"
    assert step("exit 1") == "10.77.1.2 e\n"


def test_a_site_with_its_own_dns_keeps_its_names(machine):
    assert machine.run(script(manage_hosts=False)) == 0
    assert (machine.calls("hostname"), (machine.root / "etc/hosts").read_text()) == ([], HOSTS)
    assert " -d " not in machine.calls("slurmd")[0]


# Sockets


@pytest.mark.parametrize(
    ("size", "whole_cores", "hardware", "layout"),
    [
        ({"sockets": 2}, False, [], "2 4 1"),
        ({"sockets": 2, "cores": 4}, True, [0, 1, 2, 3] * 2, "2 2 2"),
        ({"cores": 4}, True, [0, 1] * 4, "2 2 2"),
        ({"cores": 4}, False, [0, 1] * 4, "2 4 1"),
        ({}, False, [0, 1] * 2, "1 8 1"),
        ({"cores": 4}, True, range(8), "1 4 2"),
    ],
)
def test_sockets_are_the_sizes_or_else_the_machines(machine, size, whole_cores, hardware, layout):
    for cpu, socket in enumerate(hardware):
        machine.write(f"sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id", f"{socket}\n")
    assert machine.run(script(size, {"whole_cores": whole_cores})) == 0
    conf = slurmd_conf(machine)
    assert [conf[key] for key in ("SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore")] == layout.split()


# Scratch


def add_disks(machine, *disks):
    """Each is a name, a model, what lsblk says of its use, and the exit status of `blkid -p`."""
    listing = "\n".join(f"/dev/{name}  {model}  " for name, model, _, _ in disks)
    uses = "".join(f"/dev/{name}) echo '{use}' ;; " for name, _, use, _ in disks)
    probes = "".join(f"/dev/{name}) exit {status} ;; " for name, _, _, status in disks)
    machine.stand_in("lsblk", f"case ${{3:-}} in {uses} *) echo '{listing}' ;; esac")
    machine.stand_in("blkid", f"case $2 in {probes} *) exit 2 ;; esac")


def formatted(machine):
    return [call.split()[-1] for call in machine.calls("mkfs.ext4")]


@pytest.mark.parametrize("model", [EC2_DISK, "nvme_card", "nvme_card3", "Microsoft NVMe Direct Disk v2"])
def test_only_a_blank_unmounted_instance_disk_is_formatted(machine, model):
    add_disks(
        machine,
        ("ebs", "Amazon Elastic Block Store", "disk ", 2),
        ("persistent", "nvme_card-pd", "disk ", 2),
        ("virtio", "", "disk ", 2),
        ("written", model, "disk ", 0),
        ("ambiguous", model, "disk ", 8),
        ("mounted", model, "disk /data", 2),
        ("divided", model, "disk \npart ", 2),
        ("blank", model, "disk ", 2),
    )
    assert machine.run(script({"scratch": "1GiB"})) == 0
    assert formatted(machine) == ["/dev/blank"]
    assert machine.calls("mount")[-1] == f"/dev/blank {machine.root}/tmp"


def test_several_instance_disks_are_striped(machine):
    add_disks(machine, ("a", EC2_DISK, "disk ", 2), ("b", EC2_DISK, "disk ", 2))
    assert machine.run(script({"scratch": "1GiB"})) == 0
    assert machine.calls("mdadm")[0].endswith("--level 0 --raid-devices 2 /dev/a /dev/b")
    assert formatted(machine) == ["/dev/md127"]


@pytest.mark.parametrize("scratch", [0, "1GiB"])
def test_nothing_is_formatted_without_scratch_or_where_tmpfs_is_a_mount(machine, scratch):
    add_disks(machine, ("blank", EC2_DISK, "disk ", 2))
    machine.stand_in("mountpoint", "test -e mounted")
    assert machine.run(script({"scratch": scratch}, before_join="touch mounted" if scratch else ":")) == 0
    assert formatted(machine) == machine.calls("mount") == []


def test_after_a_reboot_scratch_is_mounted_as_it_was(machine):
    machine.stand_in("blkid", '[ "$*" = "-L slurm-scratch" ] && echo /dev/md127')
    assert machine.run(script({"scratch": "1GiB"})) == 0
    assert (formatted(machine), machine.calls("mount")) == ([], [f"/dev/md127 {machine.root}/tmp"])


@pytest.mark.parametrize(("real_mib", "declared"), [(2000, "1000"), (980, "980"), (500, "1000")])
def test_a_file_systems_overhead_is_forgiven_but_a_missing_disk_is_not(machine, real_mib, declared):
    machine.stand_in("stat", f"echo '{real_mib * 256} * 4096'")
    assert machine.run(script({"scratch": 1000})) == 0
    assert slurmd_conf(machine)["TmpDisk"] == declared


def test_a_size_from_a_catalog_joins_with_the_scratch_that_it_has(machine, tmp_path):
    save(tmp_path, answer(a_small={"scratch_gb": 1}))
    settings = configuration.from_mapping(catalog_config(tmp_path, catalog={"match": "a.small"}))
    machine.stand_in("stat", "echo '128000 * 4096'")
    assert machine.run(script_for(settings)) == 0
    assert slurmd_conf(machine)["TmpDisk"] == "500"


# The file


def test_the_new_keys_change_no_revision_unless_they_are_set():
    def revision_with(**keys):
        return revision(settings_for(pool={"boot": {"before_join": "mount /home", **keys}}).pools["cpu"])

    assert revision_with() == revision_with(manage_hosts=True, orphan_timeout=0) == "ddf29515"
    assert revision_with(orphan_timeout="2h") != revision_with()


def test_with_every_feature_ec2_has_room_for_a_long_before_join():
    commands = "\n".join(f"mount files:/{Random(line).randbytes(8).hex()} /{line}" for line in range(400))
    text = script({"scratch": "1GiB"}, {"markets": ["spot"]}, orphan_timeout="2h", before_join=commands)
    assert len(commands) > 12_000
    assert gzip.decompress(boot.within(16384, text, may_compress=True)).decode() == text
