"""The faults of a chaos run. Each is a function that starts the fault, and may return one that ends it."""

import math
from contextlib import suppress
from functools import partial

from nodemanager.core.events import HoldNode, PausePools, ReleaseNode, Reloaded, ResumePools, RetireNode
from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import cluster_feature
from nodemanager.model.snapshot import Condition, DrainState, SetHold
from nodemanager.model.vms import ReasonCode, Vm, VmState
from nodemanager.simulator.fakes.cloud.state import Faults
from tests.chaos import scenario

ADMIN_REASON = "maintenance"
FLIPPING_USER = "barred"
BACKLOG_S = 2400.0
CALL_KINDS = ("scheduler", "probe", "journal", "list", "launch", "terminate", "console")
SOMETIMES = (0.3, 1.0)
DIALS = {
    "lost_request": SOMETIMES,
    "lost_reply": SOMETIMES,
    "late_launch": SOMETIMES,
    "partial_launch": SOMETIMES,
    "ignored_termination": SOMETIMES,
    "throttled": SOMETIMES,
    "expired_credentials": (True,),
    "quota": (0, 1, 3),
    "sold_out": ({"small"}, {("small", "a"), ("medium", "a"), "gpu"}, set(scenario.SIZES)),
    "spot_sold_out": (True,),
    "listing_fails": (True,),
    "listing_empty": (True,),
    "listing_lag": (10.0, 50.0, 150.0),
    "broken_image": SOMETIMES,
    "broken_sizes": ({"small"}, {"medium", "large"}),
    "error_state": SOMETIMES,
    "invalid_node": SOMETIMES,
    "sick_node": SOMETIMES,
    "firewalled": SOMETIMES,
    "fewer_cpus": SOMETIMES,
    "more_cpus": SOMETIMES,
    "missing_gpu": SOMETIMES,
    "missing_feature": SOMETIMES,
}

KUBERNETES_DIALS = ("daemonsets_fail", "evictions_refused")


def _turn(dial, world, random):
    cloud = random.choice(list(world.clouds.values()))
    cloud.set_faults(**{dial: random.choice(DIALS[dial])}, sold_out_late=random.random() < 0.3)
    return partial(cloud.set_faults, **{dial: getattr(Faults(), dial)})


def _die(state, cloud, name, _):
    """Half of the VMs die with a reason. The name chooses, so that a seed's other draws stay the same."""
    codes, choice = list(ReasonCode), sum(name.encode()) % (2 * len(ReasonCode))
    if choice < len(codes):
        cloud.fail(name, state, codes[choice], "the cloud's reason")
    elif state is VmState.STOPPED:
        cloud.stop(name)
    else:
        cloud.vanish(name)


def _on_a_vm(action):
    def fault(world, random):
        running = [(cloud, vm) for cloud in world.clouds.values() for vm in cloud.alive.values() if vm.ours]
        if running:
            cloud, vm = random.choice(running)
            return action(cloud, vm.name, random)
        return None

    return fault


def _on_a_node(action):
    def fault(world, random):
        nodes = [report.name for report in world.scheduler.snapshot().nodes.values() if report.ours]
        if nodes and world.scheduler.up:
            world.fired[action.__name__.replace("_", " ")] += 1
            return action(world, random.choice(nodes), random)
        return None

    return fault


def _unlist(cloud, name, random):
    cloud.set_faults(unlisted={name})
    return partial(cloud.set_faults, unlisted=())


def administrator_drains(world, name, random):
    def resume():
        node = world.scheduler.nodes.get(name)
        if node and node.drain_state is DrainState.EXTERNAL and node.reason == ADMIN_REASON:
            world.resumed_mono[name] = world.now
            world.scheduler.resume(name)

    random.choice([world.scheduler.drain] * 3 + [world.scheduler.set_down])(name, ADMIN_REASON)
    return resume


def operator_holds(world, name, random):
    def release():
        with suppress(SchedulerError):
            world.scheduler.apply([SetHold(name, None)])

    world.scheduler.apply([SetHold(name, random.choice([math.inf, world.loop.unix_time() + 300]))])
    return release


def operator_holds_by_command(world, name, random):
    world.steer(HoldNode(name, random.choice([None, 300]), by="operator"))
    return partial(world.steer, ReleaseNode(name, by="operator"))


def operator_retires(world, name, random):
    world.retired.add(name)
    world.steer(RetireNode(name, by="operator"))


def operator_pauses(world, random):
    if world.steer(PausePools(random.choice([None, "cpu"]), by="operator")):
        world.fired["operator pauses"] += 1
    return partial(world.steer, ResumePools(by="operator"))


def slurm_drains_a_broken_node(world, name, random):
    world.scheduler.drain(name, random.choice(["Prolog error", "NHC: no scratch disk"]))


def agent_crashes(world, name, random):
    world.scheduler.kill_agent(name)


def node_stops_cleaning_up(world, name, random):
    world.scheduler.nodes[name].agent.stuck = True


def features_wiped(world, name, random):
    keep = frozenset(random.choice([[], [cluster_feature(world.settings.cluster)]]))
    world.scheduler.wipe_features(name, keep)


def node_is_reserved(world, name, random):
    world.scheduler.set_condition(name, random.choice([Condition.MAINTENANCE, Condition.RESERVED]))
    return lambda: name in world.scheduler.nodes and world.scheduler.set_condition(name, Condition.NORMAL)


def node_stays_in_a_strange_state(world, name, random):
    if not world.scheduler.nodes[name].condition.is_reservation:
        strange = [Condition.POWER_SAVING, Condition.REBOOTING, Condition.UNKNOWN]
        world.scheduler.set_condition(name, random.choice(strange))


def _show_in_an_unknown_state(cloud, name, random):
    if cloud.find(name).vm.state is VmState.RUNNING:
        cloud.fired["VM in an unknown state"] += 1
        cloud.show_as(name, VmState.UNKNOWN)


def removed_nodes_register_again(world, random):
    for name in list(world.scheduler.agents):
        world.scheduler.register_again(name)


def controller_stops(world, random):
    world.scheduler.stop_controller()
    return world.scheduler.restart_controller


def controller_restarts(world, random):
    world.fired["controller restarts"] += 1
    world.scheduler.restart_controller()


def templates_wiped(world, random):
    world.fired["templates wiped"] += 1
    world.scheduler.wipe_templates()


def scheduler_slows(world, random):
    world.fired["scheduler slows"] += 1
    world.scheduler.delays.schedule = random.choice([20.0, 70.0, 250.0])
    return partial(setattr, world.scheduler.delays, "schedule", 1.0)


def _on_kubernetes(dial, world, random):
    """Turn on a dial of ModelKubernetes. In a run on the Slurm model, do nothing."""
    if not world.kubernetes:
        return None
    setattr(world.scheduler, dial, True)
    return partial(setattr, world.scheduler, dial, False)


def node_is_cut_off(world, name, random):
    """Cut the node off for long enough that Kubernetes gives up on its pods, or for less."""
    lasts_s = random.choice([60, 400, 1200])
    world.excuse_for(lasts_s, world.scheduler.cut_off(name))


def call_hangs(world, random):
    world.hang(random.choice(CALL_KINDS), **{random.choice(["before", "after"]): random.uniform(5, 60)})


def job_cancelled(world, random):
    if tasks := [task for task in world.scheduler.tasks.values() if not task.outcome]:
        world.fired["job cancelled"] += 1
        world.scheduler.cancel(random.choice(tasks))


def job_never_starts(world, random):
    world.fired["job never starts"] += 1
    (task,) = world.submit(30, user="stalled", stalled=True)
    return random.choice([None, partial(world.scheduler.release, task)])


def reason_flips(world, random):
    (task,) = world.submit(30, user=FLIPPING_USER, obstacle="a reservation is in its way")
    return random.choice([None, partial(world.scheduler.release, task)])


def backlog_under_a_budget(world, random):
    """Give the month a small budget, and queue far more short jobs than it would pay for."""

    def cancel_the_rest():
        for task in backlog:
            if not task.outcome:
                world.scheduler.cancel(task)

    if not world.service:
        return
    world.fired["backlog under a budget"] += 1
    budget = world.settings.limits.budget or random.choice([0.1, 0.3])
    limits = world.settings.limits.model_copy(update={"budget": budget})
    world.restart(world.settings.model_copy(update={"limits": limits}))
    backlog = world.submit(200, cpus=2, copies=100, time_limit=300, user="backlog")
    world.loop.call_later(BACKLOG_S, cancel_the_rest)
    world.postpone_healing(BACKLOG_S)


def job_held(world, random):
    world.fired["job held or deferred"] += 1
    if random.random() < 0.5:
        world.submit(30, begin_at=world.loop.unix_time() + random.uniform(10, 600))
        return None
    (task,) = world.submit(30, not_ready="it is held")
    return partial(world.scheduler.release, task)


def jobs_race_drains(world, random):
    world.racing = random.choice(["before", "after"])
    return partial(setattr, world, "racing", None)


def stray_vm(world, random):
    world.fired["stray VM with our tag"] += 1
    size = random.choice(["small", "unheard-of"])
    vm = Vm("", f"chaos-stray{random.getrandbits(32):x}-0", VmState.RUNNING, 0.0, "cpu", size)
    world.cloud.add_vm(vm, scenario.SIZES["small"].price if size == "small" else 0.0)


def wall_clock_steps(world, random):
    world.fired["wall clock steps"] += 1
    world.step_wall(random.choice([-3600, -100, 100, 3600]))


def journal_fails(world, random):
    world.journal_fails = True
    return partial(setattr, world, "journal_fails", False)


def daemon_restarts(world, random):
    lose, edit = random.random() < 0.25, random.random() < 0.2
    world.fired["daemon restarts"] += 1
    if lose:
        world.fired["journal lost"] += 1
    if edit:
        world.fired["file edited"] += 1
    world.restart(scenario.revise(world.settings, random) if edit else None, lose_journal=lose)


def operator_reloads_again_and_again(world, random):
    def reload():
        if world.service and not world.is_healed:
            world.fired["operator reloads"] += 1
            world.restart()
            world.steer(Reloaded("", by="operator"))

    interval_s = random.choice([100, 250])
    for turn in range(15):
        world.loop.call_later(turn * interval_s, reload)
    world.postpone_healing(15 * interval_s)


def daemon_stays_down(world, random):
    world.fired["daemon stays down"] += 1
    world.kill()
    return lambda: world.service or world.start()


def daemon_killed_around_calls(world, random):
    world.crashing_call = random.choice(["launch", "terminate", "journal", "apply"])
    return partial(setattr, world, "crashing_call", None)


FAULTS = {
    **{dial: partial(_turn, dial) for dial in DIALS},
    **{dial: partial(_on_kubernetes, dial) for dial in KUBERNETES_DIALS},
    "vanish": _on_a_vm(partial(_die, VmState.TERMINATED)),
    "stop": _on_a_vm(partial(_die, VmState.STOPPED)),
    "reclaim": _on_a_vm(lambda cloud, name, random: cloud.reclaim(name, random.choice([30, 120]))),
    "unlist": _on_a_vm(_unlist),
    "unknown_vm_state": _on_a_vm(_show_in_an_unknown_state),
    **{
        action.__name__: _on_a_node(action)
        for action in (
            administrator_drains,
            operator_holds,
            operator_holds_by_command,
            operator_retires,
            slurm_drains_a_broken_node,
            agent_crashes,
            node_stops_cleaning_up,
            features_wiped,
            node_is_reserved,
            node_stays_in_a_strange_state,
        )
    },
    **{
        fault.__name__: fault
        for fault in (
            removed_nodes_register_again,
            operator_pauses,
            controller_stops,
            controller_restarts,
            templates_wiped,
            scheduler_slows,
            call_hangs,
            job_cancelled,
            job_never_starts,
            reason_flips,
            backlog_under_a_budget,
            job_held,
            jobs_race_drains,
            stray_vm,
            wall_clock_steps,
            journal_fails,
            daemon_restarts,
            operator_reloads_again_and_again,
            daemon_stays_down,
            daemon_killed_around_calls,
        )
    },
}
KUBERNETES_FAULTS = {"node_is_cut_off": _on_a_node(node_is_cut_off)}
NO_EXCUSE = (
    "unknown_vm_state",
    "node_stays_in_a_strange_state",
    "operator_reloads_again_and_again",
    "reason_flips",
    "job_never_starts",
    "backlog_under_a_budget",
)
"""The faults that neither blind the daemon nor tie its hands. Every deadline holds while they last."""

THEMES = {
    "strange states": " ".join([*NO_EXCUSE, "node_is_reserved"]),
    "unsure launches": "lost_reply late_launch listing_lag throttled expired_credentials quota sold_out",
    "restarts": "daemon_killed_around_calls daemon_restarts lost_reply late_launch listing_lag journal_fails",
    "false listings": "listing_empty unlist firewalled vanish stop agent_crashes ignored_termination",
    "outages": "controller_stops listing_fails call_hangs jobs_race_drains ignored_termination lost_request",
    "manual changes": "administrator_drains operator_holds operator_retires daemon_restarts jobs_race_drains",
    "leftovers": "partial_launch removed_nodes_register_again ignored_termination unlist listing_empty",
    "bad nodes": "daemonsets_fail missing_gpu missing_feature fewer_cpus more_cpus daemon_restarts",
    "evictions": "operator_retires reclaim evictions_refused jobs_race_drains administrator_drains",
    "clocks": "wall_clock_steps daemon_restarts broken_image scheduler_slows",
}
"""Sets of faults that are worst together, and that would seldom meet by chance."""


def draw_faults(random, arrivals, kinds=None, *, kubernetes=False):
    """Yield each fault's start time, duration and name. A run uses few kinds, so that they meet often."""
    counts = [12] if kinds else [0, 4, 8, 8, 16, 24]
    if not kinds:
        kinds = random.sample(sorted(FAULTS), random.choice([1, 3, 6, 12]))
        if random.random() < 0.5:
            kinds = kinds[:2] + random.sample(random.choice(list(THEMES.values())).split(), 4) * 2
        kinds += [
            kind for kind in ("daemon_restarts", "jobs_race_drains", "call_hangs") if random.random() < 0.4
        ]
        if kubernetes:
            kinds += [kind for kind in (*KUBERNETES_DIALS, *KUBERNETES_FAULTS) if random.random() < 0.4]
    for _ in range(random.choice(counts)):
        # Start near a job's arrival, when there is something to disturb: the launch, or later the drain.
        at = random.choice(arrivals) + random.uniform(*random.choice([(-40, 10), (0, 200), (100, 600)]))
        yield max(at, 0), random.choice([8, 40, 150, 500]) * random.uniform(0.7, 1.3), random.choice(kinds)
