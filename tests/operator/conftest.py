"""Fixtures that build a modelled site and run commands against it."""

from contextlib import ExitStack
from itertools import count

import pytest

from tests.operator.rig import Site


@pytest.fixture
def make_site(tmp_path):
    with ExitStack() as stack:
        numbers = count()

        def make(folder=None, **settings):
            site = Site(folder or tmp_path / str(next(numbers)), **settings)
            stack.enter_context(site.cleanup)
            return site

        yield make


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def command(cli):
    """Return a function that runs a command on a site's file, whether or not its socket is served."""
    return lambda site, name, *arguments: site.meanwhile(lambda: cli(name, "-c", site.config, *arguments))
