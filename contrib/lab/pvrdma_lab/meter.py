# SPDX-License-Identifier: GPL-2.0-or-later
"""What a pvrdma device has counted since some moment."""

from .device import GAUGES, Device

LINKS = ('fabric', 'netdev', 'socket', 'loopback', 'host')


class Meter:
    """It starts when it is made, and anew if the guest restarts."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._restarts = device.restarts
        self._start = device.totals()

    def __repr__(self) -> str:
        return f'<meter of {self.device.name} at {self.device.ip}>'

    def read(self) -> dict[str, int]:
        start = self._start if self._restarts == self.device.restarts else {}
        return {name: count if name in GAUGES else count - start.get(name, 0)
                for name, count in self.device.totals().items()}

    def __getitem__(self, counter: str) -> int:
        return self.read()[counter]

    @property
    def sent(self) -> int:
        """Bytes on all links, with their headers."""
        return self._bytes('tx')

    @property
    def received(self) -> int:
        return self._bytes('rx')

    def _bytes(self, way: str) -> int:
        counts = self.read()
        return sum(counts[f'{way}-{link}-bytes'] for link in LINKS)
