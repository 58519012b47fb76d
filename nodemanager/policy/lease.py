"""Promise 11: when a daemon writes the lease, and until when it may act. Only its own clock is used.

Without a conditional write, two daemons can both find the lease free and both write it. So a claim is a
write, a wait and a read: the wait outlasts the write of any rival that was quick, and the last writer wins. A
daemon whose write was slow may have overwritten one that acts already, and waits until that one must stop.
"""

import math

from nodemanager.model.lease import Handover, LeaseRecord
from nodemanager.model.times import Now

SETTLE_S = 1.0
"""The time within which a quick claim reads and writes, and so the wait before it is read back."""
_ACTING_SHARE = 2 / 3
"""The share of the duration for which a renewal allows acting. The rest lets calls in flight end."""
_GRANT_PER_TENURE = 5
"""A new holder acts for at most this many times as long as it has held the lease, before it renews. So a
rival that was slow for a moment has little to wait out."""
_RENEWALS_PER_GRANT = 4
_LONGEST_POLL_S = 2.0


class Contest:
    """One daemon's side of the contest for the lease: a read, then maybe a write, again and again."""

    def __init__(self, name: str, duration_s: float, atomic: bool) -> None:
        self.name = name
        self.acts_until_mono = -math.inf
        self.rival = ""
        """The other daemon that holds the lease."""
        self.rival_is_alive = False
        self.others_may_have_acted = True
        """Whether this daemon's knowledge may be out of date. Whoever starts it afresh clears this."""
        self.handover: Handover | None = None
        """The latest one that was read. It outlasts a record that is lost."""
        self._duration_s, self._atomic = duration_s, atomic
        self._longest_grant_s = duration_s * _ACTING_SHARE

        self._has_read = False
        self._seen: LeaseRecord | None = None
        self._silence_s = self._rival_duration_s = self._looked_mono = 0.0

        self._own_write_at: float | None = None
        """The `renewed_at` of our last write that is known to have ended."""
        self._renewable_until_mono = -math.inf
        """Before this time no rival can have found that write expired."""
        self._claimed_mono = self._read_back_mono = self._renew_mono = -math.inf

        self._is_renewal = False
        self._read_began_mono = self._write_began_mono = self._blind_since_mono = -math.inf

    def may_act(self, now_mono: float) -> bool:
        return now_mono < self.acts_until_mono

    def may_release(self, now_mono: float) -> bool:
        return now_mono < self._renewable_until_mono

    def after_read(self, record: LeaseRecord | None, began_mono: float, now: Now) -> LeaseRecord | None:
        """Take in a read, and return the record to write at once, if any."""
        is_ours = record is not None and record.holder == self.name
        if record and is_ours and not self._has_read:
            self._own_write_at = record.renewed_at  # This daemon wrote it before it was restarted.
        self._note(record, began_mono, now.mono)
        self._is_renewal = is_ours and now.mono < self._renewable_until_mono
        if self.rival and self._silence_s < self._rival_duration_s:
            return None
        if self._is_renewal and began_mono < self._read_back_mono:
            return None
        # A write of ours that failed, or that we had given up, can have landed at any time since.
        landed_late = record is not None and is_ours and record.renewed_at != self._own_write_at
        self._blind_since_mono = -math.inf if landed_late and not self._is_renewal else began_mono
        self._read_began_mono, self._write_began_mono = began_mono, now.mono
        # A claim states a longer duration, because a slow one waits before its first renewal.
        duration_s = self._duration_s * (1 if self._is_renewal or self._atomic else 2)
        return LeaseRecord(self.name, round(now.unix, 3), duration_s, self.handover)

    def after_write(self, record: LeaseRecord, now_mono: float) -> None:
        """Take in a write that has succeeded. One that has failed changes nothing."""
        began_mono, grant_s = self._read_began_mono, self._longest_grant_s
        if not self._atomic:
            grant_s = min(grant_s, _GRANT_PER_TENURE * (began_mono - self._claimed_mono))
        in_time = self._is_renewal and now_mono < min(self._renewable_until_mono, began_mono + grant_s)
        self._seen, self._own_write_at, self.handover = record, record.renewed_at, record.handover
        self._renewable_until_mono = self._write_began_mono + record.duration_s
        self.rival, self.rival_is_alive = "", False
        if in_time or self._atomic:
            self.acts_until_mono = max(self.acts_until_mono, began_mono + grant_s)
            self._renew_mono = began_mono + grant_s / _RENEWALS_PER_GRANT
            return
        blind_s, wait_s = now_mono - self._blind_since_mono, SETTLE_S
        if blind_s > SETTLE_S:
            wait_s = min(_GRANT_PER_TENURE * blind_s, self._longest_grant_s)
            self.acts_until_mono, self.others_may_have_acted = -math.inf, True
        self._claimed_mono = now_mono
        self._renew_mono = self._read_back_mono = max(self._read_back_mono, now_mono + wait_s)

    def next_read_mono(self, now_mono: float, failed: bool) -> float:
        if failed or not self.may_release(now_mono):
            return now_mono + min(self._duration_s / 10, _LONGEST_POLL_S)
        return self._renew_mono

    def _note(self, record: LeaseRecord | None, began_mono: float, now_mono: float) -> None:
        """Note who holds the lease, and for how long its record has not changed."""
        if self._has_read and record == self._seen:
            # An outage counts for little, so that the holder has time to renew once the scheduler is back.
            self._silence_s += min(began_mono - self._looked_mono, self._duration_s / 3)
            self._looked_mono = began_mono
            return
        self._has_read, self._seen, self._silence_s, self._looked_mono = True, record, 0.0, now_mono
        if record is None:
            return  # A rival whose record was lost still acts, and will write it again.
        self.handover = record.handover or self.handover
        if record.holder == self.name:
            self.rival, self.rival_is_alive = "", False
            return
        self.rival_is_alive = bool(record.holder) and record.holder == self.rival
        self.rival, self._rival_duration_s = record.holder, record.duration_s
        self.acts_until_mono = self._renewable_until_mono = -math.inf
        self.others_may_have_acted = True
