# SPDX-License-Identifier: GPL-2.0-or-later
"""The options that a guest needs of its kernel, and which a kernel lacks."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from ..errors import LabError

BUILT_IN = (
    'BINFMT_ELF', 'BINFMT_SCRIPT', 'BLK_DEV_INITRD', 'MULTIUSER', 'FUTEX',
    'SIGNALFD', 'PCI', 'PCI_MSI', 'PROC_FS', 'PROC_SYSCTL', 'SYSFS',
    'DEVTMPFS', 'SHMEM', 'TMPFS', 'TTY', 'UNIX98_PTYS', 'NET', 'UNIX', 'INET',
    'IPV6', 'NETDEVICES',
    # Without these, a bug would go unreported.
    'BUG', 'PRINTK', 'SERIAL_8250', 'SERIAL_8250_CONSOLE')

FOR_MODULE = {
    'virtio_pci': ('VIRTIO_MENU', 'VIRTIO_PCI'),
    'virtio_console': ('VIRTIO_CONSOLE',),
    '9pnet_virtio': ('NET_9P', 'NET_9P_VIRTIO'),
    '9p': ('NETWORK_FILESYSTEMS', '9P_FS'),
    'overlay': ('OVERLAY_FS',),
    'vmxnet3': ('VMXNET3',),
    'vmw_pvrdma': ('ETHERNET', 'INFINIBAND', 'INFINIBAND_VMWARE_PVRDMA'),
    'rdma_ucm': ('INFINIBAND', 'INFINIBAND_USER_ACCESS',
                 'INFINIBAND_ADDR_TRANS'),
    'virtio_net': ('NET_CORE', 'VIRTIO_NET'),
    'rdma_rxe': ('INFINIBAND', 'RDMA_RXE'),
    'virtio_blk': ('BLOCK', 'BLK_DEV', 'VIRTIO_BLK'),
}
"""The options that make each module, and the menus that they are in."""

OPTIONAL_MODULES = ('crc32_generic',)
"""A kernel has it if its rxe needs it."""


def module_name(file: str | Path) -> str:
    return Path(file).name.partition('.ko')[0].replace('-', '_')


def modules_in(folder: Path) -> set[str]:
    """Return all that a lib/modules/RELEASE has, built in or not."""
    return {module_name(line.partition(':')[0])
            for index in (folder / 'modules.dep', folder / 'modules.builtin')
            if index.exists()
            for line in index.read_text(errors='replace').splitlines()}


def read_config(file: Path) -> dict[str, str]:
    return dict(re.findall(r'^CONFIG_(\w+)=([ym])\b', file.read_text(
        'utf-8-sig', errors='replace'), re.MULTILINE))


def check_config(file: Path | None, modules: Iterable[str]) -> None:
    """Name the options that are lacking for any guest, or these modules.

    Without a file, only the latter can be told.
    """
    config = read_config(file) if file else {}
    lacking = [option for option in BUILT_IN
               if file and config.get(option) != 'y']
    lacking += dict.fromkeys(option for name in modules
                             for option in FOR_MODULE[name]
                             if option not in config)
    if lacking:
        command = ['scripts/config', *(['--file', str(file)] if file else []),
                   *(word for option in lacking for word in ('-e', option))]
        raise LabError(
            f'the kernel {"lacks" if file else "needs"} '
            f'{", ".join(f"CONFIG_{option}" for option in lacking)}.\n'
            'In its source folder, run this, `make olddefconfig` and `make`:'
            f'\n{shlex.join(command)}')


def check(modules: Path, config: Path | None, wanted: Iterable[str]) -> None:
    """A module that is there will do, though it was built from outside."""
    present = modules_in(modules)
    absent = [name for name in dict.fromkeys(wanted)
              if name in FOR_MODULE and name not in present]
    check_config(config, absent)
    if absent:
        raise LabError(f'{config} enables {", ".join(absent)}, but the '
                       'kernel was built without: run `make` again')
