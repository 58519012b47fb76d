"""Every key of the configuration file. The docstrings of the fields become the manual's reference."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nodemanager.files.units import Duration, DurationOrAuto, Mebibytes, Period, Price, Share
from nodemanager.settings import DEFAULT_STATE_DIR
from nodemanager.settings.names import (
    ClusterName,
    Feature,
    GresName,
    Hosts,
    LabelKey,
    LabelValue,
    Name,
    Taint,
    host_and_port,
)
from nodemanager.settings.week import TimeZone, WeeklySpan

_KUBERNETES_ONLY = {"numa_nodes", "reserved_cpus", "extended_resources"}


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, data: Any) -> Any:
        """A key with nothing after it keeps its default, and `true` is a word, never the number 1."""
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        return {
            key: str(value).lower() if isinstance(value, bool) and key in fields else value
            for key, value in data.items()
            if value is not None or key not in fields or fields[key].default is None
        }

    @field_validator("*")
    @classmethod
    def _relative_to_the_file(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, Path) or not info.context:
            return value
        if "\0" in str(value):
            raise ValueError("a path cannot hold a zero byte")
        return info.context["folder"] / os.path.expanduser(value)  # noqa: PTH111 (Path's raises on ~unknown)


class SchedulerSettings(Section):
    """Each scheduler extends this with keys of its own."""

    type: str = "slurm"
    """Which scheduler to serve."""
    poll: Period = 2.0
    """How often the queue and the nodes are read. Reads slow down by themselves when the scheduler does."""
    explain_to_users: bool = False
    """Write why each job waits where its owner can see it: Slurm's AdminComment."""

    def objections(self, pool: "Pool") -> Iterator[tuple[tuple[str, ...], str]]:
        """The keys of a pool that this scheduler cannot honour, each with the cure."""
        unused: list[tuple[str, ...]] = [("boot", "join")] if pool.boot.join else []
        unused += [("kubelet",)] if pool.kubelet.model_fields_set else []
        for name, size in pool.sizes.items():
            stated = size.model_dump(include=_KUBERNETES_ONLY, exclude_defaults=True)
            unused += [("sizes", name, key) for key in sorted(stated)]
        return ((key, "is only for `scheduler: {type: kubernetes}`; remove it") for key in unused)


class CloudSettings(Section):
    """Each provider extends this with keys of its own."""

    provider: str
    """Which driver to use."""
    poll: Period = 30.0
    """How often the VMs are listed."""
    timeout: Period = 60.0
    """The longest that one call may take."""

    def place(self) -> str:
        """Names where the VMs are, such as a region. It may not change while VMs are alive."""
        return self.provider


class LaunchSettings(Section):
    """Each provider extends this with what it needs in order to start a pool's VMs."""

    def zone_names(self) -> tuple[str, ...]:
        """The places that can sell out one by one, in order of preference."""
        return ("",)


class Limits(Section):
    max_nodes: NonNegativeInt
    """The most VMs that may be billed at once, in any state, over all pools."""
    max_price_per_hour: Price | None = None
    """The most that those VMs may cost together, at the configured prices."""
    max_booting: PositiveInt | None = None
    """The most VMs that may boot at once. A job that needs more boots them when no other VM is booting."""
    budget: Price | None = None
    """Money per calendar month. Launches stop once it is spent, or committed to running jobs."""


class Policy(Section):
    idle_grace: DurationOrAuto = "auto"
    """How long a node stays after its last job, if no waiting job claims it. `auto` is from 3 s to one boot
    time, by how soon idle nodes of that size have lately been wanted again."""
    consecutive_idle_count: PositiveInt = 2
    """How many polls in a row must also have found it idle."""
    drain_grace: Duration = 2.0
    """How long an idle node stays drained, and can still be taken back, before it is terminated."""
    close_after: Duration = 90.0
    """A dear, busy node on which no job has started for this long is closed to small jobs; 0 is never."""
    launch_window: Duration = 20.0
    """How long a launch may wait for more jobs or for freed room, while like jobs are coming or going."""
    shutdown_windows: tuple[Duration, ...] = ()
    """Spans from a VM's launch, alternately closed and open to idle shutdowns, repeating: `[54m, 5m, 1m]`."""
    boot_timeout: Period = 900.0
    """How long a VM may take to join before it is terminated as a failed boot."""
    claim_timeout: Period = 300.0
    """How long a job may keep ready nodes without starting."""
    burst_after: Duration = 0.0
    """How long a job that static nodes could run waits for them before a VM is bought."""
    sold_out_pause: Period = 180.0
    """How long a size is not asked for in a zone that had none."""
    quota_pause: Period = 300.0
    """How long a ceiling learned from a quota error holds before it is probed again."""
    boot_failure_limit: PositiveInt = 3
    """This many failed boots in a row pause a size."""
    boot_failure_pause: Period = 300.0
    """The first such pause. One VM then probes, and each further failure doubles the pause."""
    completing_timeout: Period = 600.0
    """How long a node may do nothing but clean up after ended jobs before it is retired."""
    max_age: Period | None = None
    """A node this old takes no more jobs, and is terminated once it is empty."""
    replace_drain_reasons: tuple[str, ...] = (
        "Not responding",
        "Prolog error",
        "Epilog error",
        "Kill task failed",
        "batch job complete failure",
        "Duplicate jobid",
        "Node unexpectedly rebooted",
        "SlurmdSpoolDir is full",
        "Low RealMemory",
        "Low TmpDisk",
        "Low socket",
        "gres/gpu count",
        "NHC:",
    )
    """A drain whose reason starts with one of these marks a broken node, which is replaced."""
    max_unhealthy: Share = 0.2
    """Sick nodes are not replaced while more than this share of their pool, rounded up, looks sick."""
    repair_pause: Period = 3600.0
    """The longest that `max_unhealthy` keeps paying for a sick node."""
    memory_scaling: Share = 0.95
    """The usable share of a size's advertised memory, until a node of that size has reported its own."""

    @field_validator("shutdown_windows")
    @classmethod
    def _has_an_open_span(cls, spans: tuple[float, ...]) -> tuple[float, ...]:
        if spans and not any(spans[1::2]):
            raise ValueError(
                "no span is open, so no idle node could go; write closed, open, such as [54m, 5m]"
            )
        return spans


def _enough_memory(mib: int) -> int:
    if mib < 128:
        raise ValueError(f"that is only {mib} MiB, too little to boot; add a unit, as in 4GiB")
    return mib


class Size(Section):
    cpus: PositiveInt
    """Hardware threads."""
    memory: Annotated[Mebibytes, AfterValidator(_enough_memory)]
    """As advertised."""
    price: Price
    """Per hour, on demand."""
    cores: PositiveInt | None = None
    """Physical cores, which matter only with `whole_cores` or `kubelet.full_pcpus_only`."""
    gpus: NonNegativeInt = 0
    """How many GPUs."""
    gpu_type: Name | None = None
    """The type by which jobs may ask for them, such as `a100`."""
    gres: dict[GresName, PositiveInt] = {}
    """Other counted resources, by `name` or `name:type`."""
    scratch: Mebibytes = 0
    """Local disk, for jobs that ask with `--tmp`."""
    features: tuple[Feature, ...] = ()
    """Features that nodes of this size have, besides their pool's."""
    spot_price: Price | None = None
    """Per hour on the spot market. Without it the size is bought only on demand."""
    numa_nodes: PositiveInt = 1
    """Kubernetes: how many NUMA nodes share its CPUs, and its GPUs, evenly."""
    reserved_cpus: Annotated[float, Field(ge=0)] = 0
    """Kubernetes: the CPUs that its kubelet keeps from pods."""
    extended_resources: dict[LabelKey, PositiveInt] = {}
    """Kubernetes: what it advertises besides GPUs, such as `example.com/fpga: 2`. Huge pages are in bytes."""

    @model_validator(mode="before")
    @classmethod
    def _accept_catalog_spellings(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        for column, key, unit in (("memory_mib", "memory", "MiB"), ("scratch_gb", "scratch", "GB")):
            if (amount := data.pop(column, None)) is not None:
                if key in data:
                    raise ValueError(f"sets both `{key}` and `{column}`; keep one")
                data[key] = f"{amount}{unit}" if str(amount)[-1:].isdigit() else amount
        return data

    @field_validator("cores", "numa_nodes")
    @classmethod
    def _divides_cpus(cls, cores: int | None, info: ValidationInfo) -> int | None:
        if cores and (cpus := info.data.get("cpus", 0)) % cores:
            raise ValueError(f"{info.field_name} must divide the {cpus} cpus evenly")
        return cores

    @field_validator("reserved_cpus")
    @classmethod
    def _leaves_some(cls, reserved: float, info: ValidationInfo) -> float:
        if reserved >= info.data.get("cpus", reserved + 1):
            raise ValueError("that leaves no CPU for pods; reserve fewer")
        return reserved

    @field_validator("gpu_type")
    @classmethod
    def _has_gpus(cls, kind: str | None, info: ValidationInfo) -> str | None:
        if kind and info.data.get("gpus") == 0:
            raise ValueError("the size has no GPUs; set `gpus` too")
        return kind


class Boot(Section):
    conf_server: Hosts | None = None
    """The controller from which slurmd fetches its configuration. Leave it out if the image has one."""
    before_join: str | None = None
    """Shell commands to run before the node joins. If they fail, so does the boot. Not for secrets."""
    health_check: str | None = None
    """A shell command that must succeed, after `before_join`, for the node to join."""
    join: str | None = None
    """Kubernetes: shell commands that start the kubelet with the name, labels and taints they are handed."""


class Kubelet(Section):
    taints: tuple[Taint, ...] = ()
    """Taints of every node, as `key=value:Effect`. Labels are the `features`."""
    startup_taints: tuple[LabelKey, ...] = ()
    """Keys of taints that something else sets on a new node and soon removes. The gate waits for that."""
    zones: dict[str, LabelValue] = {}
    """The zone label for each subnet or zone under `launch`, where that is not its own name."""
    max_pods: PositiveInt = 110
    """The kubelet's `maxPods`."""
    gpu_resource: LabelKey = "nvidia.com/gpu"
    """The name under which a size's `gpus` are advertised."""
    cpu_manager_policy: Literal["none", "static"] = "none"
    """With `static`, whole CPUs of Guaranteed pods are pinned."""
    full_pcpus_only: bool = False
    """That option of the static policy: a pinned container takes whole cores or is rejected."""
    topology_manager_policy: Literal["none", "best-effort", "single-numa-node"] = "none"
    """With `single-numa-node`, pinned CPUs and GPUs come from one NUMA node."""
    topology_manager_scope: Literal["container", "pod"] = "container"
    """What must fit into one NUMA node."""


class Warm(Section):
    when: WeeklySpan
    """Days and hours in the file's `timezone`: `mon-fri 08:00-18:00`, `sat,sun`, or `22:00-06:00`."""
    min_nodes: NonNegativeInt
    """In place of the pool's own."""


class Pool(Section):
    cloud: str
    """A name under `clouds`."""
    sizes: Annotated[dict[Name, Size], Field(min_length=1)]
    """The sizes that may be bought, by the cloud's name for them, or the path of a catalog in CSV."""
    min_nodes: NonNegativeInt = 0
    """Keep this many nodes up, busy or idle."""
    schedule: tuple[Warm, ...] = ()
    """Times of the week with another `min_nodes`. The first entry that applies wins."""
    max_nodes: NonNegativeInt | None = None
    """The most VMs of this pool that may be billed at once."""
    max_price_per_hour: Price | None = None
    """The most that they may cost together."""
    max_job_nodes: PositiveInt | None = None
    """The widest job that nodes are bought for, and the number of templates for each size."""
    priority: int = 0
    """Pools of higher priority are tried first. Among equals the cheapest fit wins."""
    features: tuple[Feature, ...] = ()
    """Features of every node. A NodeSet in slurm.conf turns one into a partition."""
    whole_cores: bool = False
    """Jobs never share a physical core."""
    markets: Annotated[tuple[Literal["spot", "on_demand"], ...], Field(min_length=1)] = ("on_demand",)
    """Where to buy. With both, the cheaper is tried first."""
    launch: SerializeAsAny[LaunchSettings] = LaunchSettings()
    """The provider's own settings."""
    boot: Boot = Boot()
    """What a VM does before it joins."""
    kubelet: Kubelet = Kubelet()
    """Kubernetes: how its nodes' kubelets are set up."""
    policy: Policy = Policy()
    """Keys that differ from the top-level `policy`, which supplies the rest."""

    def makeup(self) -> list[object]:
        """All that shapes a VM which is launched now."""
        launch, boot, kubelet = (
            part.model_dump(mode="json", exclude_defaults=True)
            for part in (self.launch, self.boot, self.kubelet)
        )
        return [launch, boot, sorted(self.features), self.whole_cores, *filter(None, [kubelet])]


class Log(Section):
    format: Literal["text", "json"] = "text"
    """One readable line, or one JSON object, for each decision."""
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that is logged."""


class Http(Section):
    listen: Annotated[str, AfterValidator(lambda text: host_and_port(text) and text)] = "127.0.0.1:8989"
    """`host:port`, or a port alone, which is on loopback. Whoever can reach it can read everything."""
    token_file: Path | None = None
    """Holds the bearer token for requests that change something. Without it they are all refused."""


class Settings(Section):
    cluster: ClusterName
    """Tags every VM and starts every node name: lower-case letters, digits and hyphens."""
    clouds: Annotated[dict[Name, SerializeAsAny[CloudSettings]], Field(min_length=1)]
    """The clouds, under names of your choice."""
    pools: Annotated[dict[Name, Pool], Field(min_length=1)]
    """Sets of VMs that are launched alike, under names of your choice."""
    limits: Limits
    """Ceilings over all pools. Lowering one terminates nothing that is at work."""
    state_dir: Path = Path(DEFAULT_STATE_DIR)
    """Holds the journal, the lock and the control socket."""
    scheduler: SerializeAsAny[SchedulerSettings] = SchedulerSettings()
    """The scheduler whose queue is served."""
    policy: Policy = Policy()
    """Timings and thresholds. Each can be set again in a pool."""
    timezone: TimeZone = "UTC"
    """In which schedules, days and the budget's months are reckoned, such as `Europe/Berlin`."""
    http: Http | None = None
    """The status page, the metrics and the API. Off when left out."""
    log: Log = Log()
    """The log, which goes to standard error."""
    history: Period = 400 * 86400.0
    """How long the journal keeps decisions and ended nodes."""
    watchdog: Period = 600.0
    """The process ends, with a stack dump, if an actor or one call is stuck for this long."""

    def policy_of(self, pool: str) -> Policy:
        """Return the pool's policy, or the top-level one for a pool that is no longer in the file."""
        return self.pools[pool].policy if pool in self.pools else self.policy
