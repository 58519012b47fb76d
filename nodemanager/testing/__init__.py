"""The contract that every provider must keep, as tests that a provider's author can run. Needs pytest.

@pytest.mark.parametrize("check", CONTRACT)
def test_contract(check):
    with RackRig() as rig:
        check(rig)
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.contract")

from nodemanager.testing.contract import CONTRACT  # noqa: E402
from nodemanager.testing.rig import Rig  # noqa: E402

__all__ = ["CONTRACT", "Rig"]
