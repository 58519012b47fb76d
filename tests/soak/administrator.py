"""The seeded administrator, who does the acts of acts.py, undoes them after a while, and cleans up."""

import random
import re
import time
from itertools import count

from tests.soak import acts
from tests.soak.checker import ADMIN_REASON
from tests.soak.site import ACCOUNTS, PARTITIONS, QOS, USERS

PAUSES_S = (0.3, 0.5, 1, 2, 3, 6)
UNDO_AFTER_S = (2, 5, 10, 20, 30, 60, 90)
OUTAGES_S = (1, 1, 3, 10, 45)


def choose(text, dice):
    """Make each `<a|b>` choice."""
    return re.sub(r"<([^<>]*)>", lambda found: dice.choice(found[1].split("|")), text)


class Administrator:
    def __init__(self, site, recorder, seed):
        self._site, self._recorder, self._seed = site, recorder, seed
        self._to_undo = []
        self._not_undone = []

    def work(self, ending):
        """Act until the event is set."""
        for number in count():
            # Dice for each act, so that a seed gives the same acts whatever the cluster holds by then.
            dice = random.Random(f"{self._seed}/{number}")
            if ending.wait(dice.choice(PAUSES_S)):
                return
            self.mind_the_controller()
            self._undo(time.monotonic())
            [family] = dice.choices(*zip(*acts.WEIGHTS, strict=True))
            act, after_s = choose(dice.choice(family), dice), dice.choice(UNDO_AFTER_S)
            outage_s = dice.choice(OUTAGES_S)
            try:
                command, _, undo = act.format_map(self._subjects(number, dice)).partition(" ~ ")
            except KeyError:
                continue  # There is no such thing just now.
            succeeded = self._site.do("admin", command)
            if undo in acts.OUTAGES:
                ending.wait(outage_s)
                self._site.do("admin", undo)
            elif undo and succeeded:
                after_s = outage_s if undo == "@start_daemon" else after_s
                self._to_undo.append((time.monotonic() + after_s, undo))

    def clean_up(self):
        """Empty the queue, and take back all that lets a VM stay. Other odd nodes are the daemon's task."""
        self.mind_the_controller()
        for user in USERS:
            self._site.do("admin", f"scancel --user={user}")
        self._undo(float("inf"))
        for command in self._not_undone:
            if "NodeName=" not in command and "ReservationName=" not in command:
                self._site.do("admin", command)
        for name in self._site.slurm.reservations() or ():
            self._site.do("admin", f"scontrol delete ReservationName={name}")
        for name, node in (self._site.slurm.nodes() or {}).items():
            if ADMIN_REASON in node.reason:
                self._site.do("admin", f"scontrol update NodeName={name} State=RESUME")

    def mind_the_controller(self):
        """Start the controller again if it has crashed or hangs, as some acts make it."""
        if self._recorder.latest.nodes is None and all(self._site.slurm.jobs() is None for _ in range(3)):
            self._site.do("admin", "@revive_controller")

    def _undo(self, now):
        due = [command for at, command in self._to_undo if at <= now]
        self._to_undo = [each for each in self._to_undo if each[0] > now]
        self._not_undone += [command for command in due if not self._site.do("admin", command)]

    def _subjects(self, number, dice):
        sample, vms = self._recorder.latest, {vm.name for vm in self._site.cloud.alive}
        nodes = sorted(vms & set(sample.nodes or ()))
        some = ",".join(dice.sample(nodes, min(2, len(nodes))))
        choices = {
            "new": [f"new{number}"],
            "user": USERS,
            "account": ACCOUNTS,
            "association": [*(f"user {name}" for name in USERS), *(f"account {name}" for name in ACCOUNTS)],
            "qos": QOS,
            "partition": ["main", *PARTITIONS],
            "node": nodes,
            "nodes": [*dice.choices(nodes, k=8), some, some, "ALL"] if nodes else [],
            "template": self._site.slurm.templates,
            "reservation": sorted(self._site.slurm.reservations() or ()),
            "job": [job.id for job in sample.jobs],
            "pending": [job.id for job in sample.jobs if job.state == "PENDING"],
            "running": [job.id for job in sample.jobs if job.state == "RUNNING"],
        }
        return {name: dice.choice(values) for name, values in choices.items() if values}
