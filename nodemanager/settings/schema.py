"""Every key of the configuration file. The docstrings of the fields become the manual's reference."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nodemanager.files.units import (
    Duration,
    DurationOrAuto,
    DurationOrNever,
    Interruptions,
    Mebibytes,
    Period,
    Price,
    Share,
)
from nodemanager.model.catalog import ARM64, X86_64, architecture_name
from nodemanager.model.machines import OfferKey, cluster_feature, market_feature, size_feature
from nodemanager.settings import DEFAULT_CURRENCY, DEFAULT_STATE_DIR
from nodemanager.settings.names import (
    AccountName,
    ClusterName,
    Currency,
    Feature,
    GresName,
    Hosts,
    LabelKey,
    LabelValue,
    Name,
    SlurmdWords,
    Taint,
    host_and_port,
)
from nodemanager.settings.week import TimeZone, WeeklySpan

_KUBERNETES_ONLY = {"numa_nodes", "reserved_cpus", "extended_resources"}


class Section(BaseModel):
    """The base of every section: immutable, and with no unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, data: Any) -> Any:
        """Let a key with nothing after it keep its default, and keep `true` from passing for the number 1."""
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
    def _fits_64_bits(cls, value: Any) -> Any:
        if isinstance(value, int) and value.bit_length() > 64:
            raise ValueError("write a number of at most 19 digits")
        return value

    @field_validator("*")
    @classmethod
    def _relative_to_the_file(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, Path) or not info.context:
            return value
        if "\0" in str(value):
            raise ValueError("a path cannot hold a zero byte")
        return info.context["folder"] / os.path.expanduser(value)  # noqa: PTH111 (Path's raises on ~unknown)


class SchedulerSettings(Section):
    """The keys under `scheduler` that all schedulers share. Each scheduler adds its own."""

    has_templates: ClassVar[bool] = True
    """Whether the scheduler needs template nodes in order to accept jobs while no VM is up."""

    type: str = "slurm"
    """The scheduler to serve: `slurm` or `kubernetes`."""
    poll: Period = 2.0
    """How often the queue and the nodes are read. Reads become less frequent while the scheduler answers
    slowly."""
    explain_to_users: bool = False
    """Whether to write why each job waits where its owner can see it. On Slurm that is the job's
    AdminComment."""
    lease_duration: Annotated[Period, Field(ge=3)] = 60.0
    """How long a second daemon waits before it takes over from one that has stopped renewing the lease. The
    holder stops acting after two thirds of this."""
    former_identities: tuple[str, ...] = ()
    """The identities that this scheduler had before its controller was renamed or moved, as `status` names
    them. VMs that were booted for those are managed too."""

    def objections(self, pool: "Pool") -> Iterator[tuple[tuple[str, ...], str]]:
        """Return the keys of a pool that this scheduler cannot honour, each with the fix."""
        unused: list[tuple[str, ...]] = [("boot", "join")] if pool.boot.join else []
        unused += [("kubelet",)] if pool.kubelet.model_fields_set else []
        for name, size in pool.sizes.items():
            stated = size.model_dump(include=_KUBERNETES_ONLY, exclude_defaults=True)
            unused += [("sizes", name, key) for key in sorted(stated)]
        return ((key, "is only for `scheduler: {type: kubernetes}`; remove it") for key in unused)


class CloudSettings(Section):
    """The keys of a `clouds` entry that all providers share. Each provider adds its own."""

    provider: str
    """The provider that drives this cloud, such as `ec2`."""
    poll: Period = 30.0
    """How often the VMs are listed."""
    timeout: Period = 60.0
    """The longest that one call to the cloud may take."""

    def place(self) -> str:
        """Return a name for where the VMs are, such as a region. It may not change while VMs are alive."""
        return self.provider

    def account_keys(self) -> tuple[str, ...]:
        """Return the keys that choose the account, apart from `place`. They may not change either."""
        return ()


class LaunchSettings(Section):
    """A pool's `launch` section. Each provider adds what it needs in order to start the pool's VMs."""

    def zone_names(self) -> tuple[str, ...]:
        """Return the zones or subnets to try, in order of preference. Each can run out of capacity alone."""
        return ("",)

    def is_prepaid(self) -> bool:
        """Return whether the VMs go into a reservation, which is paid for whether they run or not."""
        return bool(getattr(self, "reservation", None))


class Limits(Section):
    """Ceilings on all pools together."""

    max_nodes: NonNegativeInt
    """The most VMs that may be billed at once, in any state, over all pools."""
    max_price_per_hour: Price | None = None
    """The most that all VMs may cost together for an hour, at the pools' prices."""
    max_booting: PositiveInt | None = None
    """The most VMs that may boot at once. A job that needs more than this gets them when no other VM is
    booting."""
    budget: Price | None = None
    """The most to spend in a calendar month. A VM is launched, and a node goes on taking jobs, only while the
    money left would pay for it until the time limits of those jobs."""
    account_budgets: dict[AccountName, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = {}
    """The amount for each calendar month, by Slurm account or Kubernetes namespace. Once an account has spent
    it, its jobs neither buy nor keep a node. They still run on nodes that are up for others."""


class Policy(Section):
    """Timings and thresholds, set at the top level or for one pool."""

    idle_grace: DurationOrAuto = "auto"
    """How long a node stays up after its last job, if no waiting job claims it. `auto` chooses between 3 s
    and two boot times, according to how soon nodes of that size have lately been needed again after a job of
    the same user. It starts at one boot time."""
    consecutive_idle_count: PositiveInt = 2
    """How many polls in a row must also find the node idle before it is drained."""
    drain_grace: Duration = 2.0
    """How long an idle node stays drained before it is terminated. Until then it is undrained if a job needs
    it."""
    close_after: Duration = 60.0
    """How long an expensive, busy node may go without a new job before it is drained, so that small jobs do
    not keep it up after its large ones end. Expensive means over three times the price of the cheapest size.
    With `steer_jobs`, every spot node is drained too. The node is undrained for a job that is expected to
    cost less there than on a new VM. 0 turns this off."""
    launch_window: Duration = 20.0
    """The longest that a launch is delayed while similar jobs are being submitted or are ending. More jobs
    may then fill a size of better value, or a running node may become free. On a quiet cluster nothing is
    delayed."""
    shutdown_windows: tuple[Duration, ...] = ()
    """Durations that say when in a VM's life it may be shut down for being idle. They count from its launch,
    alternate between "not allowed" and "allowed", and repeat. `[54m, 5m, 1m]` allows it only from minute 54
    to minute 59 of each hour."""
    max_unused: Period = 1800.0
    """The longest that a node stays up without a job, whatever state the scheduler or the cloud shows it in.
    A longer `idle_grace` still holds. A node stays past this only for `min_nodes`, a hold, a pause, a
    shutdown window, a person's drain, a reservation for work, or a waiting job that claims it."""
    boot_timeout: Period = 900.0
    """How long a VM may take to join the cluster before it is terminated as a failed boot."""
    claim_timeout: Period = 300.0
    """How long ready nodes are kept for a waiting job that fits on them but does not start. After that, no
    node is kept or bought for the job for a while."""
    make_room_after: Period = 600.0
    """How long a limit may block the first job in the queue before busy nodes are drained to make room for
    it. Their jobs run to their end. The value at the top level applies to all pools."""
    burst_after: Duration = 0.0
    """How long a job that static nodes could run must wait for them before a VM is bought for it."""
    sold_out_pause: Period = 180.0
    """How long to stop asking for a size in a zone after the cloud had no capacity for it there."""
    quota_pause: Period = 300.0
    """How long the ceiling learned from a quota error is respected before a launch tests it again."""
    boot_failure_limit: PositiveInt = 3
    """The number of failed boots after which a size is paused in a zone and market, provided that they are
    most of its latest boots there."""
    boot_failure_pause: Period = 300.0
    """The length of the first pause after failed boots. One VM is then tried, and each further failure
    doubles the pause."""
    completing_timeout: Period = 600.0
    """How long a node may do nothing but clean up after ended jobs before it is retired."""
    max_age: Period | None = None
    """The age at which a node is drained. It is terminated once its jobs have ended. On Kubernetes its
    replacement is booted first, and its pods are then evicted."""
    consolidate_after: DurationOrNever = 300.0
    """On Kubernetes, how long a node's number of movable pods must stay the same before they are moved to
    other nodes, or to a cheaper one, so that the node can go. `never` turns consolidation off."""
    max_disrupted: Share = 0.1
    """On Kubernetes, the share of the nodes, rounded up, from which pods are moved at one time for age or
    consolidation. The value at the top level applies to all pools."""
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
    """The beginnings of drain reasons that mean a broken node. A node drained with such a reason is
    replaced."""
    max_unhealthy: Share = 0.2
    """The share of a pool, rounded up, above which unhealthy nodes are no longer replaced."""
    repair_pause: Period = 3600.0
    """The longest that an unhealthy node is kept, and paid for, because of `max_unhealthy`."""
    memory_scaling: Share = 0.95
    """The share of a size's advertised memory that jobs are expected to get, until a node of that size has
    reported its own."""

    @field_validator("shutdown_windows")
    @classmethod
    def _allows_a_shutdown(cls, spans: tuple[float, ...]) -> tuple[float, ...]:
        if spans and not any(spans[1::2]):
            raise ValueError(
                "this never allows an idle shutdown; write a time without and a time with them: [54m, 5m]"
            )
        return spans


def _enough_memory(mib: int) -> int:
    if mib < 128:
        raise ValueError(f"that is only {mib} MiB, too little to boot; add a unit, as in 4GiB")
    return mib


class Size(Section):
    """One VM size that a pool may buy."""

    cpus: PositiveInt
    """The number of hardware threads (vCPUs)."""
    memory: Annotated[Mebibytes, AfterValidator(_enough_memory)]
    """The memory that the cloud advertises."""
    price: Price
    """The on-demand price for one hour."""
    cores: PositiveInt | None = None
    """The number of physical cores. It matters only with `whole_cores` or `kubelet.full_pcpus_only`."""
    sockets: PositiveInt | None = None
    """Slurm: the number of CPU sockets. State it for jobs that ask for sockets, which `sbatch` refuses
    otherwise. Without it each VM counts its own."""
    gpus: NonNegativeInt = 0
    """The number of GPUs."""
    gpu_type: Name | None = None
    """The type by which jobs may ask for the GPUs, such as `a100`."""
    gres: dict[GresName, PositiveInt] = {}
    """Counts of other generic resources, by `name` or `name:type`."""
    scratch: Mebibytes = 0
    """The size of the local disk, for jobs that ask for it with `--tmp`. On Slurm, the VM's blank instance
    disks are then formatted and mounted on `TmpFS`, unless that is a mount already."""
    features: tuple[Feature, ...] = ()
    """Features that nodes of this size have, besides their pool's."""
    spot_price: Price | None = None
    """The spot price for one hour. Without it the size is bought only on demand."""
    interruptions: Interruptions | None = None
    """The share of the size's spot VMs that the cloud says it reclaims, such as `7.5%`. It ranks the sizes
    by risk until their own reclaims have been seen."""
    numa_nodes: PositiveInt = 1
    """Kubernetes: the number of NUMA nodes, among which the CPUs and the GPUs are divided evenly."""
    reserved_cpus: Annotated[float, Field(ge=0)] = 0
    """Kubernetes: the CPUs that the kubelet reserves, which pods cannot use."""
    extended_resources: dict[LabelKey, PositiveInt] = {}
    """Kubernetes: the resources that the node advertises besides GPUs, such as `example.com/fpga: 2`. Huge
    pages are in bytes."""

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
        cpus = info.data.get("cpus", 0)
        if cores and cpus % cores:
            raise ValueError(f"{info.field_name} must divide the {cpus} cpus evenly")
        return cores

    @field_validator("sockets")
    @classmethod
    def _divides_cores(cls, sockets: int | None, info: ValidationInfo) -> int | None:
        unit = "cores" if info.data.get("cores") else "cpus"
        count = info.data.get(unit, 0)
        if sockets and count % sockets:
            raise ValueError(f"sockets must divide the {count} {unit} evenly")
        return sockets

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


def _known_architecture(spelling: str) -> str:
    if (name := architecture_name(spelling)) not in (X86_64, ARM64):
        raise ValueError(f"write {X86_64} or {ARM64}")
    return name


_Patterns = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]


class CatalogFilter(Section):
    """A pool's `catalog` section: which of the cloud's sizes it may buy."""

    match: Annotated[_Patterns, Field(min_length=1)] = ("*",)
    """Shell patterns for the names of the sizes to use, such as `c7i.*`. Case is ignored."""
    exclude: _Patterns = ()
    """Shell patterns for the names of the sizes to leave out."""
    max_cpus: PositiveInt | None = None
    """The most vCPUs that a size may have."""
    architecture: Annotated[str, AfterValidator(_known_architecture)] = X86_64
    """The architecture of the pool's image: `x86_64` (or `amd64`, `x64`), or `arm64` (or `aarch64`)."""
    interruptions: Interruptions | dict[str, Interruptions] | None = None
    """The share of spot VMs that are reclaimed, for the sizes whose cloud states none: one share such as
    `5%`, or a mapping of patterns to shares, in which the first that matches wins."""

    @field_validator("interruptions", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        """Check the form that was written, so that a fault is not also reported against the other form."""
        form: Any = dict[str, Interruptions] if isinstance(value, dict) else Interruptions | None
        return TypeAdapter(form).validate_python(value)


class Boot(Section):
    """The commands and settings in a VM's boot script."""

    conf_server: Hosts | None = None
    """Slurm: the controller from which slurmd fetches its configuration. Leave it out if the image has a
    slurm.conf."""
    before_join: str | None = None
    """Shell commands to run before the node joins. If they fail, so does the boot. On Slurm they run again
    after a reboot. Jobs can read them, so put no secrets here."""
    health_check: str | None = None
    """A shell command that must succeed, after `before_join`, for the node to join."""
    slurmd_conf: SlurmdWords | None = None
    """Slurm: more words for `slurmd --conf`, such as `MemSpecLimit=2048 CoreSpecCount=1`."""
    manage_hosts: bool = True
    """Slurm: whether the VM takes the node's name as its host name, and lists Slurm's nodes in /etc/hosts
    before each job step. Turn it off where your own DNS serves the nodes' names."""
    orphan_timeout: Duration = 0.0
    """Slurm: how long a VM may have neither a job nor a sign of the daemon before it powers itself off. It
    waits for at least a third of `scheduler.lease_duration`. 0 is never."""
    join: str | None = None
    """Kubernetes: shell commands that start the kubelet, with the name, labels and taints that they find in
    their environment."""


class Kubelet(Section):
    """A description of how a pool's kubelets are set up."""

    taints: tuple[Taint, ...] = ()
    """The taints of every node, as `key=value:Effect`. For labels, use `features`."""
    startup_taints: tuple[LabelKey, ...] = ()
    """The keys of taints that another component sets on a new node and soon removes. The node gets no pods
    until they are gone."""
    zones: dict[str, LabelValue] = {}
    """The zone label for each subnet or zone under `launch` whose name is not itself the label."""
    max_pods: PositiveInt = 110
    """The kubelet's `maxPods`."""
    gpu_resource: LabelKey = "nvidia.com/gpu"
    """The resource name under which a size's `gpus` are advertised."""
    cpu_manager_policy: Literal["none", "static"] = "none"
    """The kubelet's CPU manager policy. With `static`, the whole CPUs of Guaranteed pods are pinned."""
    full_pcpus_only: bool = False
    """Whether the static policy has the option `full-pcpus-only`: a pinned container takes whole cores or is
    rejected."""
    topology_manager_policy: Literal["none", "best-effort", "single-numa-node"] = "none"
    """The kubelet's topology manager policy. With `single-numa-node`, pinned CPUs and GPUs come from one NUMA
    node."""
    topology_manager_scope: Literal["container", "pod"] = "container"
    """Whether each container or the whole pod must fit into one NUMA node."""


class Warm(Section):
    """One entry of a pool's `schedule`."""

    when: WeeklySpan
    """The days and hours, in the file's `timezone`: `mon-fri 08:00-18:00`, `sat,sun`, or `22:00-06:00`."""
    min_nodes: NonNegativeInt
    """The number of nodes to keep up at those times, in place of the pool's own `min_nodes`."""


class Pool(Section):
    """A set of VMs that are launched with the same settings."""

    cloud: str
    """The name of an entry under `clouds`."""
    sizes: Annotated[dict[Name, Size], Field(min_length=1)] = {}
    """The sizes that may be bought, by the cloud's name for them, or the path of a catalog in CSV. A pool
    needs either this or `catalog`."""
    catalog: CatalogFilter | None = None
    """In place of `sizes`: the cloud's own sizes, at prices that the daemon keeps current. For `ec2`, `gce`
    and `azure`."""
    min_nodes: NonNegativeInt = 0
    """The number of nodes to keep up, busy or idle."""
    schedule: tuple[Warm, ...] = ()
    """Times of the week with another `min_nodes`. The first entry that applies wins."""
    max_nodes: NonNegativeInt | None = None
    """The most VMs of this pool that may be billed at once."""
    max_price_per_hour: Price | None = None
    """The most that this pool's VMs may cost together for an hour."""
    max_job_nodes: PositiveInt | None = None
    """The most nodes that are bought for one job. On Slurm it is also the number of templates for each size.
    Templates are hidden FUTURE nodes that make `sbatch` accept jobs while no VM is up. Without this key each
    size has as many as `max_nodes`, as far as `MaxNodeCount` leaves room, and the sizes of a `catalog` share
    1,000. `doctor` states the number."""
    priority: int = 0
    """The pool's rank. Pools of higher priority are tried first, and among equals the cheapest fit wins."""
    features: tuple[Feature, ...] = ()
    """The features of every node. A NodeSet in slurm.conf turns a feature into a partition."""
    whole_cores: bool = False
    """Whether jobs get whole physical cores, so that no two share one."""
    markets: Annotated[tuple[Literal["spot", "on_demand"], ...], Field(min_length=1)] = ("on_demand",)
    """The markets to buy in. With both, each job gets the one where it is expected to cost less, counting the
    work that a reclaim would lose."""
    steer_jobs: bool = False
    """Slurm: whether features may be added to the constraint of a waiting job, so that it starts in the
    market and on the size that were chosen for it. Without this, Slurm gives a job any node that has room."""
    launch: SerializeAsAny[LaunchSettings] = LaunchSettings()
    """The provider's own settings for starting a VM."""
    boot: Boot = Boot()
    """What a VM does before it joins the cluster."""
    kubelet: Kubelet = Kubelet()
    """Kubernetes: how the kubelets of this pool's nodes are set up."""
    policy: Policy = Policy()
    """The policy keys that differ for this pool. The top-level `policy` supplies the rest."""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_catalog(cls, data: Any) -> Any:
        is_bare = isinstance(data, dict) and data.get("catalog", {}) is None and data.get("sizes") is None
        return {**data, "catalog": {}} if is_bare else data

    @model_validator(mode="after")
    def _has_sizes_or_catalog(self) -> Self:
        if self.sizes and self.catalog:
            raise ValueError(
                "has both `sizes` and `catalog`; keep `catalog` for the cloud's prices, or `sizes`"
            )
        if not self.sizes and not self.catalog:
            raise ValueError("needs `sizes`, or `catalog: {}` for all that the cloud sells; add one")
        return self

    def makeup(self) -> list[object]:
        """Return every setting that affects a newly launched VM. The pool's revision is a digest of this."""
        launch, boot, kubelet = (
            part.model_dump(mode="json", exclude_defaults=True)
            for part in (self.launch, self.boot, self.kubelet)
        )
        makeup = [launch, boot, sorted(self.features), self.whole_cores]
        return [*makeup, kubelet] if kubelet else makeup


class Log(Section):
    """The log's format and level."""

    format: Literal["text", "json"] = "text"
    """The form of each entry: one readable line, or one JSON object."""
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level that is logged."""


class Http(Section):
    """The HTTP server for the status page, the metrics and the API."""

    listen: Annotated[str, AfterValidator(lambda text: host_and_port(text) and text)] = "127.0.0.1:8989"
    """The address to listen on: `host:port`, or a port alone for loopback. Whoever can reach it can read
    everything."""
    token_file: Path | None = None
    """The file that holds the bearer token for requests that change something. Without it, all such requests
    are refused."""


class Settings(Section):
    """The whole configuration file."""

    cluster: ClusterName
    """The cluster's name, which tags every VM and starts every node name. Use lower-case letters, digits and
    hyphens."""
    clouds: Annotated[dict[Name, SerializeAsAny[CloudSettings]], Field(min_length=1)]
    """The clouds, under names of your choice."""
    pools: Annotated[dict[Name, Pool], Field(min_length=1)]
    """The pools, under names of your choice. A pool is a set of VMs that are launched with the same
    settings."""
    limits: Limits
    """Ceilings over all pools. Lowering one terminates no node that is running a job."""
    state_dir: Path = Path(DEFAULT_STATE_DIR)
    """The directory for the journal, the saved catalogs, the lock and the control socket."""
    scheduler: SerializeAsAny[SchedulerSettings] = SchedulerSettings()
    """The scheduler whose queue is served."""
    policy: Policy = Policy()
    """Timings and thresholds. Each can be set again in a pool."""
    currency: Currency = DEFAULT_CURRENCY
    """The unit of every price and budget in this file, which is shown after each amount. Nothing is
    converted, and the clouds' own price lists are in USD, or in CNY for EC2 in China."""
    timezone: TimeZone = "UTC"
    """The time zone for schedules, days and the budget's months, such as `Europe/Berlin`."""
    http: Http | None = None
    """The status page, the metrics and the API. They are off if this is left out."""
    log: Log = Log()
    """The log, which goes to standard error."""
    history: Period = 400 * 86400.0
    """How long the journal keeps decisions, ended nodes and jobs."""
    watchdog: Period = 600.0
    """How long an actor or a single call may be stuck before the process ends with a stack dump. It
    should be longer than every `timeout`."""

    @property
    def buys_spot(self) -> bool:
        return any("spot" in pool.markets for pool in self.pools.values())

    @property
    def steers_jobs(self) -> bool:
        return any(pool.steer_jobs for pool in self.pools.values())

    def features_of(self, offer: OfferKey) -> frozenset[str]:
        """Return the features of the node that an offer becomes."""
        pool = self.pools[offer.pool]
        ours = [cluster_feature(self.cluster), size_feature(offer.size)]
        if self.buys_spot:
            ours.append(market_feature(offer.spot))
        return frozenset([*ours, *pool.features, *pool.sizes[offer.size].features])

    def policy_of(self, pool: str) -> Policy:
        """Return the pool's policy, or the top-level one for a pool that is no longer in the file."""
        return self.pools[pool].policy if pool in self.pools else self.policy
