"""Draws the random settings, site and workload of a chaos run."""

from nodemanager.model.demand import JobComponent, TaskGroup
from nodemanager.model.machines import Resources, size_feature
from nodemanager.settings import schema
from nodemanager.simulator.fakes.slurm.state import Delays

ARRIVALS_S = 1500.0
"""The time during which jobs arrive."""
EARLY_IN_THE_RUN = "thu 00:05-00:25"
PARTITIONS = {"all": None, "cpu": "pool_cpu", "extra": "pool_extra"}
USERS = ("u1", "u2", "u3", "u4")
SIZES = {
    "small": schema.Size(cpus=2, cores=1, memory=4096, price=0.1, spot_price=0.04),
    "medium": schema.Size(cpus=4, cores=2, memory=16384, price=0.25, spot_price=0.09),
    "large": schema.Size(cpus=16, cores=8, memory=32768, price=0.8),
    "gpu": schema.Size(cpus=4, cores=2, memory=16384, gpus=1, price=1.0, spot_price=0.4),
}


class Zones(schema.LaunchSettings):
    """Launch settings that name zones, and nothing else."""

    zones: tuple[str, ...]

    def zone_names(self):
        return self.zones


def draw_settings(random):
    pick = random.choice
    clouds = {
        name: schema.CloudSettings(provider="model", poll=pick([10, 30, 30, 60]))
        for name in ["east", "west"][: pick([1, 1, 2])]
    }
    policy = _draw_policy(random)
    pools = {"cpu": _draw_pool(random, "cpu", "east", policy)}
    if len(clouds) > 1 or random.random() < 0.3:
        pools["extra"] = _draw_pool(random, "extra", list(clouds)[-1], pick([policy, _draw_policy(random)]))
    return schema.Settings(
        cluster="chaos",
        clouds=clouds,
        pools=pools,
        limits=_draw_limits(random),
        policy=policy,
        scheduler=schema.SchedulerSettings(poll=pick([2, 5, 10]), explain_to_users=random.random() < 0.1),
    )


def _draw_limits(random):
    return schema.Limits(
        max_nodes=random.choice([2, 3, 5, 8, 20]),
        max_price_per_hour=random.choice([None, None, None, 2.0, 3.5]),
        max_booting=random.choice([None, None, None, 1, 3]),
        budget=random.choice([None] * 12 + [0.1, 0.5, 3.0]),
    )


def _draw_policy(random):
    pick = random.choice
    return schema.Policy(
        idle_grace=pick([0, 10, 60, 60, 200, "auto"]),
        consecutive_idle_count=pick([1, 2, 2, 4]),
        drain_grace=pick([0, 5, 5, 40]),
        shutdown_windows=pick([(), (), (), (), (200, 60, 40)]),
        max_unused=pick([300, 1800]),
        make_room_after=pick([30, 600]),
        boot_timeout=pick([200, 400, 900]),
        claim_timeout=pick([90, 300]),
        burst_after=pick([0, 0, 0, 100]),
        sold_out_pause=pick([30, 180]),
        quota_pause=pick([60, 300]),
        boot_failure_limit=pick([1, 3]),
        boot_failure_pause=pick([60, 300]),
        completing_timeout=pick([120, 600]),
        max_age=pick([None, None, None, 900]),
        max_unhealthy=pick([0.2, 1.0]),
        repair_pause=pick([300, 900]),
    )


def _draw_pool(random, name, cloud, policy):
    pick = random.choice
    chosen = ["small", *random.sample(["medium", "large", "gpu"], random.randint(0, 3))]
    return schema.Pool(
        cloud=cloud,
        sizes={size: SIZES[size] for size in chosen},
        min_nodes=pick([0, 0, 0, 0, 1]),
        schedule=pick([()] * 7 + [(schema.Warm(when=EARLY_IN_THE_RUN, min_nodes=1),)]),
        max_nodes=pick([None, None, None, 2, 4]),
        max_price_per_hour=pick([None, None, None, None, 1.2]),
        priority=pick([0, 0, 1]),
        features=(f"pool_{name}",),
        whole_cores=random.random() < 0.2,
        markets=pick([("on_demand",), ("on_demand",), ("spot", "on_demand")]),
        launch=Zones(zones=pick([("",), ("a", "b")])),
        policy=policy,
    )


def revise(settings, random):
    """Return the settings as an operator might edit them between two starts."""
    pools, name = dict(settings.pools), random.choice(list(settings.pools))
    match random.randrange(3):
        case 0:
            return settings.model_copy(update={"limits": _draw_limits(random)})
        case 1 if name != "cpu":
            del pools[name]
        case _:
            pools[name] = _draw_pool(random, name, pools[name].cloud, pools[name].policy)
    return settings.model_copy(update={"pools": pools})


def draw_site(random):
    """Return keyword arguments for World."""
    return {
        "boot_time": random.choice([20.0, 90.0, lambda draws: draws.uniform(20, 170)]),
        "termination_time": random.choice([0.0, 10.0, 70.0]),
        "delays": Delays(backfill=random.choice([5.0, 30.0]), completing=random.choice([0.0, 0.0, 3.0])),
        "partitions": PARTITIONS,
        "memory_scaling": random.choice([None, None, None, 0.9, 0.98]),
    }


def set_kubernetes_dials(scheduler, random):
    """Draw the lasting traits of a Kubernetes cluster. Even the slowest boot ends within `boot_timeout`."""
    scheduler.bind_wait_s = random.choice([5.0, 5.0, 30.0])
    scheduler.daemonset_start_s = random.choice([0.0, 3.0, 12.0])
    scheduler.daemonsets_need_prepare = random.random() < 0.5


def draw_latencies(random):
    kinds = {"scheduler": 0.4, "probe": 1.0, "journal": 0.2, "list": 3.0, "launch": 5.0, "terminate": 3.0}
    if random.random() < 0.4:
        return {}
    return {kind: (random.uniform(0, most), random.uniform(0, most)) for kind, most in kinds.items()}


def draw_jobs(random, settings):
    """Yield each job's arrival time and its keywords for `World.submit`.

    Jobs come in bursts of a few kinds.
    """
    kinds = [_draw_kind(random, settings) for _ in range(random.randint(1, 4))]
    for _ in range(random.randint(2, 6)):
        at = random.uniform(0, ARRIVALS_S - 100)
        for _ in range(random.randint(1, 4)):
            at = min(at + random.expovariate(1 / 30), ARRIVALS_S)
            runtime = random.choice([2, 30, 120, 400, 900]) * random.uniform(0.5, 1.5)
            yield at, {"runtime": runtime, **random.choice(kinds), **_draw_options(random)}


def _draw_kind(random, settings):
    pick = random.choice
    pool = pick(list(settings.pools))
    size = pick(list(settings.pools[pool].sizes))
    cpus = pick([1, 1, 2, SIZES[size].cpus])
    if random.random() < 0.1:
        tasks = TaskGroup(random.randint(2, 6), Resources(1, 500))
        return {"shape": (JobComponent(Resources(), max_nodes=tasks.tasks, task_groups=(tasks,)),)}
    if random.random() < 0.1:
        return {"shape": (JobComponent(Resources(1, 500), all_cpus=True),)}
    return {
        "cpus": cpus * pick([1] * 19 + [64]),
        "memory_mib": int(SIZES[size].memory * pick([0.1, 0.1, 0.4, 0.4, 0.8, 0.93])),
        "gpus": SIZES[size].gpus,
        "nodes": pick([1, 1, 1, 1, 1, 2, 3, 5]),
        "features": pick([(), (), (), [size_feature(size)]]),
        "partition": pick([None, None, pool]),
    }


def _draw_options(random):
    pick = random.choice
    return {
        "user": pick(USERS),
        "priority": pick([0, 0, 0, 5]),
        "time_limit": pick([None, 1400, 7200]),
        "copies": pick([1, 1, 1, 1, 3, 6]),
        "throttle": pick([None, None, None, 2]),
        "fails": random.random() < 0.05,
        "requeue": random.random() < 0.9,
    }


def with_consolidation(settings, random):
    changes = {"consolidate_after": random.choice([0, 30, 300]), "max_disrupted": random.choice([0.1, 0.5])}
    pools = {
        name: pool.model_copy(update={"policy": pool.policy.model_copy(update=changes)})
        for name, pool in settings.pools.items()
    }
    return settings.model_copy(update={"pools": pools, "policy": settings.policy.model_copy(update=changes)})


def draw_services(random):
    """Yield, as `draw_jobs` does, the replicas of services. They end in turn, as when a service shrinks."""
    for _ in range(random.choice([0, 1, 1, 2])):
        at, user = random.uniform(0, ARRIVALS_S / 2), random.choice(USERS)
        for _ in range(random.randint(2, 10)):
            yield at, {"runtime": random.choice([300, 600, 2500]) + random.uniform(0, 60), "user": user}
