import pytest

from tests.clouds.rigs.azure import AzureRig
from tests.clouds.rigs.command import CommandRig
from tests.clouds.rigs.ec2 import Ec2Rig
from tests.clouds.rigs.gce import GceRig
from tests.clouds.rigs.model import ModelRig
from tests.support.moto_server import Moto


@pytest.fixture(scope="package")
def moto():
    with Moto() as server:
        yield server


@pytest.fixture
def ec2(moto, tmp_path):
    with Ec2Rig(moto, tmp_path) as rig:
        yield rig


@pytest.fixture
def gce(tmp_path):
    with GceRig(tmp_path) as rig:
        yield rig


@pytest.fixture
def azure():
    with AzureRig() as rig:
        yield rig


@pytest.fixture
def command():
    with CommandRig() as rig:
        yield rig


@pytest.fixture
def model():
    with ModelRig() as rig:
        yield rig


@pytest.fixture
def rig(request):
    """Return the rig that the test's indirect parameter names, which is one of the fixtures above."""
    return request.getfixturevalue(request.param)
