"""The rig for the command provider."""

from tests.clouds.rigs import Rig
from tests.support.command_cloud import CommandCloud
from tests.support.stand_in import Response


class CommandRig(Rig):
    def __init__(self):
        super().__init__()
        self.server = self.enter_context(CommandCloud())
        self.cloud = {"provider": "command", "command": self.server.command}

    def refusal(self, message):
        return Response(400, {"error": "denied", "message": message})
