import pytest

from tests.clouds import rigs
from tests.support.moto_server import Moto


@pytest.fixture(scope="package")
def moto():
    with Moto() as server:
        yield server


@pytest.fixture
def ec2(moto, tmp_path):
    with rigs.Ec2Rig(moto, tmp_path) as rig:
        yield rig


@pytest.fixture
def gce(tmp_path):
    with rigs.GceRig(tmp_path) as rig:
        yield rig


@pytest.fixture
def azure():
    with rigs.AzureRig() as rig:
        yield rig


@pytest.fixture
def command():
    with rigs.CommandRig() as rig:
        yield rig


@pytest.fixture
def model():
    with rigs.ModelRig() as rig:
        yield rig


@pytest.fixture
def rig(request):
    """Return the rig that the test's indirect parameter names, which is one of the fixtures above."""
    return request.getfixturevalue(request.param)
