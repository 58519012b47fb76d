"""The rig for the simulator's cloud."""

from nodemanager.model.vms import Vm, VmState
from nodemanager.policy.offers import make_offers
from nodemanager.simulator.world import World
from tests.clouds.rigs import Rig


class ModelRig(Rig):
    """The simulator's cloud, which has no HTTP API. Its own controls take the place of the server's."""

    all_or_nothing = True

    def __init__(self):
        super().__init__()
        self.cloud = {"provider": "command", "command": ["false"]}
        settings = self.settings()
        self.world = World(settings)
        self._joining = self.world.scheduler.joining(make_offers(settings)[0], {})
        self.model = self.world.cloud

    def connect(self):
        return self.model

    def request(self, count=1):
        return super().request(count, joining=self._joining)

    def now(self):
        return self.world.loop.unix_time()

    def count(self):
        return len(self.model.alive)

    def add_stranger(self, cluster=None):
        self.model.add_vm(Vm("", "stranger", VmState.RUNNING, 0.0), ours=False)

    def set_capacity(self, vms):
        self.model.set_faults(sold_out=() if vms else {self.size}, quota=vms or None)

    def set_quota(self, vms):
        self.model.set_faults(quota=vms)

    def set_page_size(self, vms):
        """Do nothing: this cloud's listing has no pages."""

    def lose_reply(self, kind):
        self.model.set_faults(lost_reply=1)

    def throttle(self, kind):
        self.model.set_faults(throttled=1)

    def heal(self):
        self.model.heal()

    def settle(self):
        self.world.run_for(60)
