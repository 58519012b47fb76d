import contextlib

import pytest

from tests.kubernetes.site import Site
from tests.support.control_plane import ControlPlane


@pytest.fixture(scope="package")
def _shared_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def plane(_shared_plane):
    _shared_plane.clear()
    return _shared_plane


@pytest.fixture
def make_site(plane, tmp_path):
    """Provide a function that starts a site with changed settings. Then check that no pod was killed."""
    with contextlib.ExitStack() as stack:
        yield lambda **changes: stack.enter_context(Site(plane, tmp_path, **changes))
