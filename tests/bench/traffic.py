# SPDX-License-Identifier: GPL-2.0-or-later
"""Proof, from counters, that a sample's data took the link in question."""

from collections import Counter
from collections.abc import Sequence

from pvrdma_lab import Guest, LabError

_DEVICE_LINKS = ('loopback', 'fabric', 'netdev', 'socket')
# Probes, and what is sent until one is answered, go by the wire.
_LEAST_SHARE = 0.99


class Traffic:
    """What guests send from now on, by a link of the device or by a NIC."""

    def __init__(self, guests: Sequence[Guest], link: str) -> None:
        self._guests = guests
        self._link = link
        self._before = self._totals()

    def _totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for guest in self._guests:
            if guest.spec.kind == 'pvrdma':
                totals.update(guest.counters())
            if self._link not in _DEVICE_LINKS:
                totals[f'tx-{self._link}-bytes'] += int(guest.read(
                    f'/sys/class/net/{self._link}/statistics/tx_bytes'))
        return totals

    def _sent(self, totals: Counter[str], link: str) -> int:
        return totals[f'tx-{link}-bytes'] - self._before[f'tx-{link}-bytes']

    @property
    def sent(self) -> int:
        return self._sent(self._totals(), self._link)

    def check(self, payload: int, messages: int = 0) -> float | None:
        """Return the traps for each of *messages*, if those are counted."""
        totals = self._totals()
        sent = {link: self._sent(totals, link)
                for link in (self._link, *_DEVICE_LINKS)}
        if sent[self._link] < _LEAST_SHARE * max(payload, sum(sent.values())):
            raise LabError(f'{payload} bytes were to go by {self._link}, but '
                           f'the links carried {sent}')
        traps = 'doorbell-traps'
        if messages and traps in totals and self._link in _DEVICE_LINKS:
            return (totals[traps] - self._before[traps]) / messages
        return None
