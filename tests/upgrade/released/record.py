"""Wrote journal.sql and site.json, with the code of commit 313c129. It does not run on later code.

In a checkout of that commit: `PYTHONPATH=. python path/to/record.py`. journal.sql is the exact dump of the
journal, and site.json is what the modelled cloud and scheduler held when the daemon was killed. Never edit or
regenerate them to make a test pass: sites have journals like this one.
"""

import json
import sqlite3
import tempfile
from pathlib import Path

from nodemanager.control.desk import Desk

from nodemanager import configuration
from nodemanager.journal import JournalReader, SqliteJournal
from nodemanager.model.vms import Vm, VmState
from nodemanager.simulator.world import World

HERE = Path(__file__).parent
SIZE = {"cpus": 2, "memory": "4GiB", "price": 3.6}
CONFIG = {
    "cluster": "lab",
    "clouds": {"site": {"provider": "command", "command": ["true"]}},
    "limits": {"max_nodes": 20},
    "policy": {"idle_grace": 60},
    "pools": {
        name: {"cloud": "site", "sizes": {"small": SIZE}, "features": [name]}
        for name in ("main", "paused", "rolling")
    },
}

state_dir = Path(tempfile.mkdtemp())
world = World(configuration.from_mapping(CONFIG), boot_time=200, memory_scaling=0.9)
world.journal = SqliteJournal(state_dir, 400 * 86400, world.loop.wall)
world.start()
desk = Desk(world.loop, lambda: world.service, JournalReader(state_dir), sample_every=300)
jobs = []


def submit(name, pool, runtime=100_000, user="ada"):
    [task] = world.submit(runtime, cpus=2, features=[pool], name=name, user=user, account="physics")
    jobs.append((task, pool, user))
    return task


def run(*job, **options):
    task = submit(*job, **options)
    world.run_until(lambda: task.running)
    world.run_for(5)
    return task.nodes[0]


def command(name, **arguments):
    desk.answer(name, arguments, by="ops")
    world.run_for(1)


# The past: a sold-out size, a job that ended, an adopted VM, and a node that was lost and came back.
world.cloud.set_faults(sold_out={"small"})
submit("ended", "main", 100, user="bo")
world.run_for(10)
world.cloud.heal()
world.run_until(world.settled)
world.cloud.add_vm(Vm("", "lab-stray-0", VmState.RUNNING, 0.0, "main", "small"))
world.run_for(60)
world.cloud.vanish("lab-stray-0")
busy = run("busy", "main")
world.cloud.set_faults(unlisted={busy})
world.run_for(100)
world.cloud.heal()
world.run_for(60)

# A roll-out, one node at a time, over two busy nodes.
run("old-1", "rolling")
run("old-2", "rolling")
to_hold, to_retire = run("to-hold", "main"), run("to-retire", "main")
CONFIG["pools"]["rolling"]["boot"] = {"before_join": "true"}
world.restart(configuration.from_mapping(CONFIG))
world.run_for(10)
command("retire", outdated=True)

# An idle node in a paused pool, a held one, and one whose termination the cloud ignores.
run("before-pause", "paused", 10)
command("pause", pool="paused", until="2h", reason="audit")
submit("before-termination", "main", 30)
command("hold", node=run("before-hold", "main", 30))
world.cloud.set_faults(ignored_termination=1)
world.run_for(200)

# A launch that the cloud never confirms, and two commands that the scheduler never gets.
world.cloud.set_faults(listing_lag=1000)
world.hang("launch", after=1000)
submit("waiting", "rolling")
world.run_for(10)
world.scheduler.stop_controller()
command("hold", node=to_hold, duration="3h")
command("retire", node=to_retire)
world.kill()
world.journal.close()

database = sqlite3.connect(state_dir / "journal.sqlite")
[version] = database.execute("PRAGMA user_version").fetchone()
(HERE / "journal.sql").write_text("\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"]))
epoch = world.loop.wall() - world.now
site = {
    "now": world.loop.wall(),
    "config": CONFIG,
    "vms": [{**each.vm._asdict(), "gone": each.gone is not None} for each in world.instances],
    "nodes": {
        name: {"drain_state": node.mark, "held": node.held_until is not None}
        for name, node in world.scheduler.nodes.items()
    },
    "jobs": [
        {
            "id": task.id,
            "pool": pool,
            "user": user,
            "node": task.nodes[0] if task.running else None,
            "started_at": epoch + task.start if task.running else None,
        }
        for task, pool, user in jobs
        if task.end is None
    ],
}
(HERE / "site.json").write_text(json.dumps(site, indent=1) + "\n")
