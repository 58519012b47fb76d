"""Stock moto in a process of its own, and an independent client's view of its instances."""

import re
import subprocess
import sys
import tempfile
import time
from base64 import b64decode
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

REGION = "us-east-1"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "AKIATESTING",
    "AWS_SECRET_ACCESS_KEY": "testing-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
}
ALIVE = ["pending", "running", "stopping", "stopped", "shutting-down"]


class Instance(NamedTuple):
    id: str
    index: int
    size: str
    state: str
    spot: bool
    tags: dict

    @property
    def name(self):
        return f"{self.tags.get('nodemanager-cluster')}-{self.tags.get('nodemanager-token')}-{self.index}"


class Moto:
    """On loopback. Made and used under `lab.entered()`, it lives in the lab's network."""

    def __init__(self):
        self._log = tempfile.NamedTemporaryFile(prefix="moto-")  # noqa: SIM115
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", "0"]
        self._process = subprocess.Popen(command, stdout=self._log, stderr=self._log)
        deadline = time.monotonic() + 120
        while not (found := re.search(r"Running on (http://[\d.:]+)", self._output())):
            if self._process.poll() is not None or time.monotonic() > deadline:
                output = self._output()
                self.stop()
                raise RuntimeError(f"moto did not start:\n{output}")
            time.sleep(0.05)
        self.url = found[1]
        # The first call takes seconds, and moto loads its backend twice if two arrive at once.
        self.instances()

    def _output(self):
        return Path(self._log.name).read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._process.kill()
        self._process.wait()
        self._log.close()

    def connect(self, service):
        from botocore.config import Config
        from botocore.session import Session

        return Session().create_client(
            service,
            region_name=REGION,
            endpoint_url=self.url,
            aws_access_key_id="testing",
            aws_secret_access_key="testing",
            config=Config(proxies={}, read_timeout=120),
        )

    @cached_property
    def client(self):
        return self.connect("ec2")

    @cached_property
    def image(self):
        """An image that moto knows. It launches from any other id too, but `doctor` looks it up."""
        images = self.client.describe_images(Owners=["amazon"])["Images"]
        images = [image for image in images if image["Architecture"] == "x86_64"]
        return min(image["ImageId"] for image in images if not image.get("Platform"))

    @cached_property
    def subnets(self):
        # By zone, because the ids are random and us-east-1e sells few sizes.
        subnets = self.client.describe_subnets()["Subnets"]
        return [each["SubnetId"] for each in sorted(subnets, key=lambda each: each["AvailabilityZone"])]

    def instances(self, cluster=None, *, ended=False):
        filters = [] if ended else [{"Name": "instance-state-name", "Values": ALIVE}]
        if cluster:
            filters.append({"Name": "tag:nodemanager-cluster", "Values": [cluster]})
        return [
            Instance(
                found["InstanceId"],
                found["AmiLaunchIndex"],
                found["InstanceType"],
                found["State"]["Name"],
                found.get("InstanceLifecycle") == "spot",
                {tag["Key"]: tag["Value"] for tag in found.get("Tags", [])},
            )
            for reservation in self.client.describe_instances(Filters=filters, MaxResults=10**6)[
                "Reservations"
            ]
            for found in reservation["Instances"]
        ]

    def user_data(self, instance_id):
        reply = self.client.describe_instance_attribute(InstanceId=instance_id, Attribute="userData")
        return b64decode(reply["UserData"]["Value"]).decode()

    def add_instance(self, tags):
        """Start one that the daemon did not."""
        tags = [{"Key": key, "Value": value} for key, value in {"Name": "stranger", **tags}.items()]
        tagging = [{"ResourceType": "instance", "Tags": tags}]
        reply = self.client.run_instances(
            ImageId=self.image, MinCount=1, MaxCount=1, TagSpecifications=tagging
        )
        return reply["Instances"][0]["InstanceId"]

    def terminate(self, *instance_ids):
        self.client.terminate_instances(InstanceIds=list(instance_ids))
