"""For each provider, a server to talk to, with the same controls on all of them."""

import pytest

from nodemanager import testing
from nodemanager.model.vms import CLUSTER_TAG
from nodemanager.testing.rig import JOINING, POOL, PRIVATE_LINE
from tests.support.stand_in import HANG, LOSE, THROTTLE, Response

__all__ = ["JOINING", "POOL", "PRIVATE_LINE", "Rig"]


class Rig(testing.Rig):
    """A rig whose `server` is a StandIn. Subclasses give `refusal(message)`, a Response that denies."""

    def __init__(self):
        super().__init__()
        self.patch = self.enter_context(pytest.MonkeyPatch.context())

    def set_environment(self, variables):
        for name, value in variables.items():
            self.patch.setenv(name, str(value))

    def count(self):
        return len(self.server.vms)

    def add_stranger(self, cluster=None):
        self.server.add(f"stranger-{self.count()}", {CLUSTER_TAG: cluster} if cluster else {})

    def set_capacity(self, vms):
        self.server.capacity = vms

    def set_quota(self, vms):
        self.server.quota = vms

    def set_page_size(self, vms):
        self.server.page_size = vms

    def lose_reply(self, kind):
        self.server.inject(kind, LOSE)

    def throttle(self, kind):
        self.server.inject(kind, THROTTLE)

    def expire_token(self):
        self.server.tokens.clear()

    def heal(self):
        self.server.heal()

    def hang(self, kind):
        self.server.inject(kind, HANG)

    def spoil_reply(self, kind, status, body, after=0):
        self.server.inject(kind, Response(status, body), after=after)

    def deny(self, kind, message, date=None):
        self.server.inject(kind, self.refusal(message)._replace(headers={"Date": date} if date else {}))

    def cut_off(self):
        self.server.unreachable = True

    def targets(self, kind):
        return [request.target for request in self.server.calls(kind)]
