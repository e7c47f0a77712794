# SPDX-License-Identifier: GPL-2.0-or-later
"""One RDMA device of a guest, with its NIC: from inside, and from outside."""

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from .commands import Commands
from .errors import GuestGone, LabError
from .faults import Faults
from .host import wait_until
from .qmp import Qmp
from .spec import Addresses, GuestSpec, Value

_GID_SLOTS_SEARCHED = 64
GAUGES = {'fabric-peers'}


class Control(Protocol):
    """The way to a device's properties, wherever the device runs."""

    def get(self, name: str) -> Any: ...

    def set(self, name: str, value: str | int | bool) -> None: ...


class QomControl:
    """For a device in QEMU."""

    def __init__(self, qmp: Qmp, device_id: str) -> None:
        self._qmp = qmp
        self._path = f'/machine/peripheral/{device_id}'

    def get(self, name: str) -> Any:
        return self._qmp('qom-get', path=self._path, property=name)

    def set(self, name: str, value: str | int | bool) -> None:
        self._qmp('qom-set', path=self._path, property=name, value=value)


class Device:
    """It outlasts restarts and migrations, so it asks anew for *control*."""

    def __init__(self, guest: Commands, spec: GuestSpec, index: int,
                 number: int, control: Callable[[int], Control]) -> None:
        self.number = number
        driver = 'vmw_pvrdma' if spec.kind == 'pvrdma' else 'rxe'
        self.name = f'{driver}{number}'
        self.nic = f'eth{number}'
        addresses = Addresses.of(index, number)
        self.mac = addresses.mac
        self.ip = addresses.ip
        self.ip6 = addresses.ip6
        self.link_local = addresses.link_local
        self.mtu = spec.mtu
        self.earlier_counts: dict[str, int] = {}
        self._is_served = spec.vfio_user and spec.kind == 'pvrdma'
        self.restarts = 0
        self._guest = guest
        self._control = control

    def __repr__(self) -> str:
        return f'<{self.name} of {self._guest.name}>'

    @property
    def port_path(self) -> str:
        return f'/sys/class/infiniband/{self.name}/ports/1'

    def port_active(self) -> bool:
        return 'ACTIVE' in (self._read_port('state') or '')

    def wait_for_port(self, timeout: float = 60) -> None:
        if self._read_port('state') is None:
            raise LabError(f'{self._guest.name} has no RDMA device '
                           f'{self.name}')
        wait_until(self.port_active,
                   f'the port of {self.name} in {self._guest.name}', timeout)
        self.gid_index(self.ip)
        self.gid_index(self.ip6)

    def gid_index(self, address: str | None = None) -> int:
        """Wait for the GID of an address, by default the IPv4 one."""
        address = address or self.ip
        wanted = ipaddress.IPv6Address(
            address if ':' in address else f'::ffff:{address}').packed

        def search() -> list[int]:
            for index in range(_GID_SLOTS_SEARCHED):
                gid = self._read_port(f'gids/{index}')
                if gid and socket.inet_pton(socket.AF_INET6,
                                            gid.strip()) == wanted:
                    return [index]
            return []

        return wait_until(search, f'GID {address} in {self._guest.name}',
                          20)[0]

    def set_mtu(self, mtu: int) -> None:
        if mtu != self.mtu:
            self._guest.run(['ip', 'link', 'set', self.nic, 'mtu', mtu])
            self.mtu = mtu
            if self._is_served:
                self.set('mtu', mtu)
            self.wait_for_port()

    def _read_port(self, file: str) -> str | None:
        return self._guest.try_read(f'{self.port_path}/{file}')

    # Only for pvrdma

    def get(self, name: str) -> Any:
        """Read a property."""
        return self._control(self.number).get(name)

    def set(self, name: str, value: Value) -> None:
        self._control(self.number).set(
            name, str(value) if isinstance(value, Path) else value)

    def counters(self) -> dict[str, int]:
        return dict(self.get('counters'))

    def totals(self) -> dict[str, int]:
        """The counters since the boot; a migration starts those anew."""
        return {name: count + self.earlier_counts.get(name, 0)
                if name not in GAUGES else count
                for name, count in self.counters().items()}

    def faults(self) -> Faults:
        return Faults.read(self.get)

    def set_faults(self, faults: Faults) -> None:
        for name, value in faults.properties.items():
            self.set(name, value)

    @contextlib.contextmanager
    def faulty(self, faults: Faults) -> Iterator[None]:
        """Have these faults within a `with` block."""
        before = self.faults()
        try:
            self.set_faults(faults)
            yield
        finally:
            with contextlib.suppress(GuestGone):
                self.set_faults(before)
