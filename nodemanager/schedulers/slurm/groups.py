"""Looks up users' Unix groups on this host, for the partitions that have AllowGroups."""

import contextlib
import grp
import os
import pwd
from collections.abc import Collection


def groups_of(users: Collection[str], groups: Collection[str]) -> dict[str, frozenset[str]]:
    """Return which of these groups each user may be in.

    The controller may know users and groups that this host does not. So an unknown user is left out, and an
    unknown group counts as everyone's: a needless VM costs less than a job that never gets one.
    """
    if not groups:
        return {}
    ids, found = {}, {}
    for group in groups:
        with contextlib.suppress(KeyError):
            ids[group] = grp.getgrnam(group).gr_gid
    for user in users:
        with contextlib.suppress(KeyError):
            own = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
            found[user] = frozenset(group for group in groups if group not in ids or ids[group] in own)
    return found
