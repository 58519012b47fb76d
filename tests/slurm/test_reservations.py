"""Reservations, present and coming: we buy only for a job that Slurm then starts."""

import pytest

from tests.slurm.rig import Rig, bought, served
from tests.support.slurm_lab import wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.releases("26.05", "22.05")]


def reserve(lab, settings):
    lab.run("scontrol", "create", "reservation", "ReservationName=r", "Users=root", *settings.split())


@pytest.mark.parametrize("what", ["Nodes=ALL Flags=MAINT", "Nodes=ALL PartitionName=main Flags=PART_NODES"])
def test_only_a_job_that_ends_before_a_coming_reservation_buys_a_node(rig, what):
    lab = rig.lab
    lab.add_node("own", "CPUs=1 State=DRAIN")
    reserve(lab, f"StartTime=now+30minutes Duration=60 {what}")
    long, endless, short = (lab.sbatch(options, user="games") for options in ("-t40", "", "-t20"))
    assert served(rig) == (1, {"its time limit does not let it end before reservation r begins"})
    rig.join("lab-a-0", undrained=True)
    lab.wait_job(short)
    assert lab.job(f"{long},{endless}").split() == ["PENDING", "PENDING"]
    lab.update_node("lab-a-0", "State=DRAIN", "Reason=wait")
    lab.run("scontrol", "delete", "ReservationName=r")
    assert served(Rig(lab)) == (2, set())


def test_a_node_that_is_reserved_soon_does_not_count_for_a_long_job(rig):
    rig.lab.add_node("own", "CPUs=2")
    reserve(rig.lab, "StartTime=now+30minutes Duration=60 Nodes=own")
    job = rig.lab.sbatch("-t40", user="games")
    assert bought(rig) == ["c7i.large"]
    rig.join("lab-a-0", undrained=True)
    rig.lab.wait_job(job)
    assert rig.lab.job(job, "NodeList") == "lab-a-0"


def test_a_job_in_a_reservation_of_nodes_buys_nothing(rig):
    rig.lab.add_node("own", "CPUs=1")
    reserve(rig.lab, "StartTime=now Duration=60 Nodes=own")
    rig.lab.wait_job(rig.lab.sbatch("-t5 --reservation=r"))
    rig.lab.sbatch("-t5 --reservation=r")
    assert served(rig) == (0, {"it runs only on the nodes of reservation r"})


def test_a_reservation_of_licences_needs_no_node_and_its_jobs_buy_theirs(make_rig):
    rig = make_rig("Licenses=seat:5")
    reserve(rig.lab, "StartTime=now Duration=60 Licenses=seat:4 Flags=ANY_NODES")
    outside = rig.lab.sbatch("-a 1-3 -t5 -L seat", user="games")
    assert served(rig) == (1, {"it would exceed the limit of 1 on licence seat"})
    rig.lab.run("scancel", outside)
    inside = rig.lab.sbatch("-a 1-2 -t5 -L seat:2 --reservation=r")
    assert served(rig) == (2, set())
    rig.join("lab-a-0", undrained=True)
    rig.lab.wait_job(inside)


def test_a_job_in_a_coming_reservation_without_nodes_is_booted_for_its_start(make_rig):
    rig = make_rig("Licenses=seat:5")
    reserve(rig.lab, "StartTime=now+30minutes Duration=60 Licenses=seat:5 Flags=ANY_NODES")
    job = rig.lab.sbatch("-t5 -L seat --reservation=r")
    wait_for(lambda: rig.lab.job(job, "Reason") == "Reservation")
    waiting = rig.waiting()[job]
    assert waiting.not_ready is None
    assert waiting.begin_at == pytest.approx(waiting.submitted_at + 1800, abs=20)
    rig.lab.sbatch("-t40 -L seat", user="games")
    assert "it alone exceeds the limit of 0 on licence seat" in served(rig)[1]
