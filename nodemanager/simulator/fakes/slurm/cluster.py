"""What users, administrators and machines do to the modelled scheduler."""

from functools import partial

from nodemanager.model.demand import Job
from nodemanager.model.snapshot import Condition, DrainState
from nodemanager.simulator.fakes.slurm.controller import Controller
from nodemanager.simulator.fakes.slurm.placement import main_pass
from nodemanager.simulator.fakes.slurm.state import Agent, JobState, ModelNode, Submission, Task


class ModelCluster(Controller):
    """The modelled controller, with the actions by which tests play users, administrators and machines."""

    def submit(
        self,
        job: Job,
        runtime: float,
        *,
        priority: int = 0,
        throttle: int | None = None,
        fails: bool = False,
        requeue: bool = True,
        stalled: bool = False,
        obstacle: str | None = None,
    ) -> list[Task]:
        """Queue a job, or an array if `job.copies` is over 1.

        It runs for `runtime` seconds, whatever its time limit. With an `obstacle` it never starts, and that
        is given as its reason only while a node is in service, as Slurm does for a coming reservation.
        """
        amounts = [(component.min_nodes, *component.per_node[:3]) for component in job.shape]
        job = job._replace(submitted_at=self._clock.unix_time(), shape_key=str(amounts))
        rank = (-priority, next(self._serial), 0)
        if throttle and throttle < job.copies:
            limit = f"the % throttle of array {job.id}"
            job = job._replace(quotas=(*job.quotas, (limit, 1)))
            self.set_headroom(limit, throttle)
        array = Submission(job, rank, requeue=requeue, stalled=stalled or obstacle is not None)
        ids = [job.id] if job.copies == 1 else [f"{job.id}_{index}" for index in range(job.copies)]
        tasks = [Task(each, runtime, self._clock.monotonic(), array, fails) for each in ids]
        array.waiting.extend(tasks)
        self.tasks.update(zip(ids, tasks, strict=True))
        self.unfinished += len(tasks)
        self._enqueue(array)
        if obstacle:
            self._obstacles[array] = obstacle
            self._show_obstacles()
        return tasks

    def cancel(self, task: Task) -> None:
        if task.outcome:
            return
        if not task.running:
            task.array.waiting.remove(task)
            self._job_changed(task.array)
        self._finish(task, JobState.CANCELLED)

    def hold(self, task: Task) -> None:
        task.array.job = task.array.job._replace(not_ready="it is held")
        self._job_changed(task.array)

    def release(self, task: Task) -> None:
        """Allow a job to start that was submitted as not ready, or as stalled."""
        self._obstacles.pop(task.array, None)
        task.array.job, task.array.stalled = task.array.job._replace(not_ready=None), False
        self._job_changed(task.array)

    def schedule_now(self) -> None:
        """Run the main scheduling pass at once, for example between the daemon's last read and its drain."""
        main_pass(self._queue, self._node_index, self._headroom, self._start)

    def set_headroom(self, name: str, amount: float) -> None:
        """Set what is left of a limit, such as a licence, that jobs name in their `quotas`."""
        self._headroom[name] = amount
        self._invalidate("headroom")
        self._request_pass()

    def join(self, name: str, agent: Agent, drain_state: DrainState = DrainState.STARTUP) -> None:
        """Register a node. By default it registers drained, as the daemon's nodes do."""
        self.agents[name] = agent
        machine = self.in_partitions(agent.machine)
        node = ModelNode(
            name, next(self._serial), agent, machine, machine.capacity, agent.weight, drain_state
        )
        node.last_busy, node.condition = self._clock.unix_time(), self.condition_of_new_nodes
        if agent.invalid:
            node.drain_state, node.reason = DrainState.EXTERNAL, "Low RealMemory"
        self._register(node)

    def _register(self, node: ModelNode) -> None:
        self.nodes[node.name] = node
        self._node_changed(node)

    def register_again(self, name: str) -> None:
        """Register a removed node again if its agent still runs, as slurmd does on SIGHUP."""
        if name in self.agents and name not in self.nodes:
            self.fired["registered again"] += 1
            self.join(name, self.agents[name])

    def kill_agent(self, name: str, cause: str = "crashed") -> None:
        """Stop the node's machine. The scheduler goes on sending it jobs until it notices."""
        if agent := self.agents.pop(name, None):
            agent.death = cause
            if node := self.nodes.get(name):
                self._kill_work(node, cause)
                self._clock.call_later(self.delays.not_responding, partial(self._stopped_responding, node))
                self._clock.call_later(self.delays.down, partial(self._time_out_node, node))

    def give_notice(self, name: str) -> None:
        """Have the node drain itself, as it does when its cloud is about to reclaim the VM."""
        node = self.nodes.get(name)
        if node and self.up and node.drain_state not in (DrainState.TERMINATING, DrainState.EXTERNAL):
            node.drain_state, node.reason = DrainState.INTERRUPTED, f"nodemanager:{DrainState.INTERRUPTED}"
            self._node_changed(node)

    def drain(self, name: str, reason: str) -> None:
        """Drain a node as an administrator or Slurm itself does. Any earlier reason is overwritten."""
        node = self.nodes[name]
        node.drain_state, node.reason = DrainState.EXTERNAL, reason
        self._node_changed(node)

    def set_down(self, name: str, reason: str) -> None:
        self.drain(name, reason)
        self._set_down(self.nodes[name], "set down by an administrator", self.delays.requeue)

    def resume(self, name: str) -> None:
        node = self.nodes[name]
        if node.drain_state is not DrainState.OPEN and not node.agent.invalid:
            self._undrain(node, ping=True)

    def set_condition(self, name: str, condition: Condition) -> None:
        """Put the node into a reservation or another state in which it takes no job. Its jobs run on."""
        node = self.nodes[name]
        node.condition = condition
        self._node_changed(node)

    def shun(self, name: str) -> None:
        """Give the node no more jobs, although nothing in its report says so."""
        node = self.nodes[name]
        node.shunned = True
        self._node_index.file(node)

    def wipe_features(self, name: str, keep: frozenset[str] = frozenset()) -> None:
        node = self.nodes[name]
        node.machine = self.in_partitions(node.machine._replace(features=node.machine.features & keep))
        self._node_changed(node)

    def wipe_templates(self) -> None:
        self._templates = {}
        self._invalidate("templates")

    def stop_controller(self) -> None:
        """Make every call fail, and start no more jobs. Running jobs continue."""
        self.up = False
        self._watchers.wake()

    def restart_controller(self) -> None:
        """Start the controller again.

        Drains, templates and jobs survive. Idle times are reset, and so are weights, as in Slurm 23.11 and
        later.
        """
        self.up = True
        for node in self.nodes.values():
            node.last_busy, node.weight = self._clock.unix_time(), node.agent.weight
            self._node_changed(node)
        self._request_pass()
