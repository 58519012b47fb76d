"""The rig for Google Cloud."""

import json

from tests.clouds.rigs import Rig
from tests.support import (
    gce_stand_in,
)


class GceRig(Rig):
    size = "n2-standard-2"
    zone = f"{gce_stand_in.REGION}-b"
    all_or_nothing = True

    def __init__(self, folder):
        super().__init__()
        self.server = self.enter_context(gce_stand_in.GceStandIn())
        self.key_file = folder / "key.json"
        self.key_file.write_text(json.dumps(self.server.service_account_key()))
        self.set_environment(
            {
                "GOOGLE_APPLICATION_CREDENTIALS": self.key_file,
                "GCE_METADATA_HOST": self.server.url.removeprefix("http://"),
                "CLOUDSDK_CONFIG": folder,
            }
        )
        place = {"project": gce_stand_in.PROJECT, "region": gce_stand_in.REGION}
        self.cloud = {"provider": "gce", "endpoint": self.server.url, **place}
        self.launch = {"image": "family/slurm", "zones": [f"{gce_stand_in.REGION}-a", self.zone]}
        self.wrong_image = {"image": "missing"}

    def refusal(self, message):
        return gce_stand_in.error(400, "invalid", message)
