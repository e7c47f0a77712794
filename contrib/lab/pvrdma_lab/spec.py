# SPDX-License-Identifier: GPL-2.0-or-later
"""What a guest is made of, and the addresses that its number gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from .errors import LabError
from .host import SYSTEM_PATH, Word
from .image.kbuild import Module

Kind = Literal['pvrdma', 'rxe']
Value = str | int | bool | Path

MAX_GUESTS = 250
MAX_DEVICES = 8


def value_text(value: Value) -> str:
    if isinstance(value, bool):
        return 'on' if value else 'off'
    return str(value)


@dataclass(frozen=True)
class Share:
    """A host folder that the guest sees live, under the same name."""

    path: Path
    writable: bool = False


@dataclass(frozen=True)
class GuestSpec:
    kind: Kind = 'pvrdma'
    name: str | None = None
    fabric: bool = False
    """Join the cluster's fabric directory."""
    memory: int = 1024
    """In MiB."""
    cpus: int = 1
    mtu: int = 1500
    disk: int = 0
    """The size in MiB of an empty /dev/vda."""
    properties: Mapping[str, Value | None] = field(default_factory=dict)
    """For each -device pvrdma. None removes one of the usual properties."""
    qemu_args: Sequence[Word] = ()
    kernel_args: Sequence[str] = ()
    netdev: str | None = None
    """A -netdev option, less its id, in place of the first segment."""
    wiring: Sequence[Word] = ()
    """QEMU options in place of the netdev, the NIC and the device."""
    shares: Sequence[Share] = ()
    search_path: str = SYSTEM_PATH
    """The PATH of commands."""
    modules: Sequence[str] = ()
    """Kernel modules to load, beside the drivers."""
    programs: Sequence[str | Path] | None = None
    """If set, the guest has copies of only these and a few basic programs.

    It then mounts no 9p, so it has no shares, and can migrate in any QEMU.
    """
    files: Sequence[Path] = ()
    """Further host files and folders to copy along with *programs*."""
    qemu: Path | None = None
    """Another QEMU than the cluster's."""
    vfio_user: bool = False
    """Each device is a pvrdma-server, so that QEMU may be an unpatched one."""
    stock: bool = False
    """Programs get the distribution's provider, and not ours."""
    devices: int = 1
    """Each has its own NIC, Ethernet segment and subnet."""
    own_modules: Sequence[Module] = ()
    """From Cluster.build_modules(). They replace those of the same name."""

    def __post_init__(self) -> None:
        if not 1 <= self.devices <= MAX_DEVICES:
            raise LabError(f'a guest has from 1 to {MAX_DEVICES} devices, '
                           f'not {self.devices}')

    def with_modules(self, modules: Sequence[Module]) -> 'GuestSpec':
        named = {each.name: each for each in (*self.own_modules, *modules)}
        return replace(self, own_modules=list(named.values()))

    @property
    def all_modules(self) -> list[str]:
        """In the order of loading: vmw_pvrdma needs its NIC bound first."""
        drivers = (['vmxnet3', 'vmw_pvrdma'] if self.kind == 'pvrdma' else
                   ['virtio_net', 'crc32_generic', 'rdma_rxe'])
        disk = ['virtio_blk'] if self.disk else []
        return [*drivers, 'rdma_ucm', *disk, *self.modules]


@dataclass(frozen=True)
class Addresses:
    mac: str
    ip: str
    ip6: str
    link_local: str

    @classmethod
    def of(cls, index: int, device: int = 0) -> 'Addresses':
        host = index + 1
        prefix = f'fd77:{device}' if device else 'fd77'
        return cls(f'52:54:00:00:{device:02x}:{host:02x}',
                   f'10.77.{device}.{host}', f'{prefix}::{host}',
                   f'fe80::5054:ff:fe00:{device << 8 | host:x}')
