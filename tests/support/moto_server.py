"""Stock moto in a process of its own, and an independent client's view of its instances."""

import atexit
import os
import socket
import subprocess
import sys
from base64 import b64decode
from functools import cache, cached_property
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


@cache
def _parent():
    """Start the process that forks the servers, and return the socket on which it takes requests."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-m", "tests.support.moto_parent"]
        process = subprocess.Popen(command, stdin=theirs, cwd=Path(__file__).parents[2])
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


@cache
def aws_session():
    """Return one session of botocore for all clients, since each would load EC2's large model again."""
    from botocore.session import Session

    return Session()


class Moto:
    """On loopback. Made and used under `lab.entered()`, it listens in the lab's network."""

    _image = ""
    """Every server has the same images, and takes a second to list them."""

    def __init__(self):
        lifeline, self._lifeline = os.pipe()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            socket.send_fds(_parent(), [b"!"], [listener.fileno(), lifeline])
        os.close(lifeline)
        self.instances()  # Waits until it serves.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        os.close(self._lifeline)

    def connect(self, service):
        from botocore.config import Config

        return aws_session().create_client(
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

    @property
    def image(self):
        """An image that moto knows. It launches from any other id too, but `doctor` looks it up."""
        if not Moto._image:
            images = self.client.describe_images(Owners=["amazon"])["Images"]
            images = [image for image in images if image["Architecture"] == "x86_64"]
            Moto._image = min(image["ImageId"] for image in images if not image.get("Platform"))
        return Moto._image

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
