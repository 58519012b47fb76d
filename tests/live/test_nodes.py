"""What the boot script gives the daemon's nodes: names, and an end of their own."""

import pytest

pytestmark = pytest.mark.slurm


def test_an_old_node_resolves_one_that_joined_a_moment_before_their_job(make_live):
    live = make_live(policy={"idle_grace": 600}).start()
    live.complete(live.submit())
    look_up = "echo $(hostname) $(getent -s files hosts $(scontrol show hostnames))"
    live.wait_jobs(live.lab.sbatch("-N2", f"srun sh -c '{look_up}' >seen"))

    addresses = live.lab.nodes("NodeAddr")
    everyone = " ".join(f"{addresses[name]} {name}" for name in addresses).split()
    seen = [line.split() for line in (live.lab.work / "seen").read_text().splitlines()]
    assert sorted(words[0] for words in seen) == sorted(addresses)
    assert [sorted(words[1:]) for words in seen] == [sorted(everyone)] * 2


def test_a_vm_outlives_a_pause_but_not_the_daemon_and_the_next_daemon_clears_it_away(make_live):
    pools = {"cpu": {"boot": {"orphan_timeout": 6}}}
    live = make_live(policy={"idle_grace": 600}, scheduler={"lease_duration": 12}, pools=pools).start()
    live.complete(live.submit())
    [vm] = live.cloud.launched
    assert live.cli("pause").status == 0
    live.wait_polls(7)
    assert live.states() == {vm.name: "idle"}
    assert live.cli("resume").status == 0

    live.kill()
    live.wait(lambda: live.cloud.has_powered_off(vm), "the VM to power off")
    assert live.lab.nodes("Reason") == {vm.name: "nodemanager:orphaned"}
    live.start().wait_empty()
    assert vm.terminated
