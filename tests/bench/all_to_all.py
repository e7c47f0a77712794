# SPDX-License-Identifier: GPL-2.0-or-later
"""Eight guests on one fabric, each reading from all the others at once."""

import itertools
import pathlib
import re
import time

from guests import GuestRig
from measure import GBPS, MEBIBYTES, Measure, Sample
from perftest import MTU
from pvrdma_lab import Guest, GuestSpec, LabError, wait_until
from pvrdma_lab.host import Word

GUESTS = 8
_FIRST_PORT = 18600


def _command(guest: Guest, reader: Guest) -> list[Word]:
    """With events, so that a guest's seven readers do not poll in turns."""
    return ['ib_read_bw', '-F', '-e', '--noPeak', '-x', guest.gid_index(),
            '-p', _FIRST_PORT + reader.index, '-s', 1 << 20, '-t', 4,
            '-n', 1_000_000]


class AllToAll(GuestRig):
    """The transfers run for as long as this is open."""

    name = 'eight'
    table = 'Eight guests'

    def open(self) -> None:
        self._guests = self.boot(*[GuestSpec(fabric=True, mtu=MTU)] * GUESTS)
        # Transfers would slow the set-up of others, so all servers go first.
        pairs = list(itertools.permutations(self._guests, 2))
        self._processes = [
            owner.serve(_command(owner, reader),
                        port=_FIRST_PORT + reader.index)
            for owner, reader in pairs]
        self._processes += [reader.spawn([*_command(reader, reader), owner.ip])
                            for owner, reader in pairs]
        wait_until(lambda: self._check() and all(
            guest.counters()['fabric-peers'] == GUESTS - 1
            for guest in self._guests), 'all pairs to meet', 300)

    def measures(self, seconds: float) -> list[Measure]:
        return [Measure(self, 'eight guests', 'all reads together', GBPS,
                        lambda: Sample(self._rate(3 * seconds))),
                Measure(self, 'eight guests', 'rings of one device', MEBIBYTES,
                        lambda: Sample(self._ring_memory()))]

    def _check(self) -> bool:
        """A timeout error would have ended a program."""
        for process in self._processes:
            if not process.running:
                raise LabError(f'{process.title} ended:\n{process.output}')
        return True

    def _bytes(self) -> int:
        return sum(guest.counters()['rx-fabric-bytes']
                   for guest in self._guests)

    def _rate(self, seconds: float) -> float:
        started, before = time.monotonic(), self._bytes()
        time.sleep(seconds)
        elapsed = time.monotonic() - started
        moved = self._bytes() - before
        self._check()
        return moved * 8e-9 / elapsed

    def _ring_memory(self) -> float:
        return max(sum(map(int, re.findall(
            r'(?s)/memfd:pvrdma-fabric.*?\nRss:\s*(\d+)',
            pathlib.Path(f'/proc/{guest.pid}/smaps').read_text())))
            for guest in self._guests) / 1024
