# SPDX-License-Identifier: GPL-2.0-or-later
"""Check the host, and say how to mend what is missing."""

import os
import platform
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from .. import host, provider
from ..cluster import Cluster
from ..errors import LabError
from ..image import kernel
from ..spec import GuestSpec
from .terminal import Terminal

_NEEDED_MIB = 1024
_PACKAGES = {
    'gcc': 'gcc', 'make': 'make', 'objcopy': 'binutils', 'xz': 'xz-utils',
    'zstd': 'zstd', 'modprobe': 'kmod', 'setpriv': 'util-linux',
    'mount': 'mount', 'ip': 'iproute2', 'rdma': 'iproute2',
    'ibv_devinfo': 'ibverbs-utils',
}
_FILES = {
    'etc/libibverbs.d/vmw_pvrdma.driver': 'ibverbs-providers',
    'usr/lib/*/libc.a': 'libc6-dev',
}


def _machine() -> str:
    if platform.machine() != 'x86_64':
        raise LabError("guests run the host's programs, so the host must be "
                       f'x86-64, not {platform.machine()}')
    return 'x86-64'


def _packages() -> str:
    path = host.environment()['PATH']
    missing = {package for program, package in _PACKAGES.items()
               if not shutil.which(program, path=path)}
    missing |= {package for pattern, package in _FILES.items()
                if not any(Path('/').glob(pattern))}
    if missing:
        raise LabError('as root, run: apt-get install '
                       + ' '.join(sorted(missing)))
    return 'all there'


def _qemu() -> str:
    qemu = host.find_qemu()
    devices = host.run([qemu, '-device', 'help'], timeout=60)
    for device in 'pvrdma', 'vmxnet3', 'virtio-9p-pci', 'virtserialport':
        if f'"{device}"' not in devices:
            raise LabError(f'{qemu} has no {device} device: run '
                           'scripts/build, or change PVRDMA_QEMU')
    return str(qemu)


def _folders() -> str:
    cache = host.cache_dir()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError as error:
        raise LabError(f'{cache}: {error.strerror}; set PVRDMA_CACHE to a '
                       'folder that you can write') from None
    return str(cache)


def _image() -> str:
    current = host.cache_dir() / 'guest/current'
    if current.exists():
        return f'Linux {current.resolve().name}'
    return f'Linux {kernel.newest_release()} will be fetched'


def _memory() -> str:
    fields = dict(line.split()[:2] for line
                  in Path('/proc/meminfo').read_text().splitlines())
    available = int(fields['MemAvailable:']) >> 10
    if available < _NEEDED_MIB:
        raise LabError(f'only {available} MiB are free: end other programs, '
                       'or give guests less with --memory')
    return f'{available} MiB free'


def _boot() -> str:
    with Cluster() as cluster:
        started = time.monotonic()
        guest, = cluster.boot(GuestSpec(fabric=True))
        if guest.provider_in_use() != 'ours':
            raise LabError('programs get the stock provider: ours does not '
                           'fit this QEMU or libibverbs; run scripts/build')
        report = (f'port active after {time.monotonic() - started:.0f} s, '
                  'our provider, ')
        if cluster.site.accelerator == 'kvm':
            return report + 'with KVM'
    if os.path.exists('/dev/kvm') and not os.access('/dev/kvm', os.W_OK):
        return report + 'emulated; to use KVM, join the group "kvm"'
    return report + 'emulated'


def examine(terminal: Terminal) -> int:
    def passes(name: str, check: Callable[[], str]) -> bool:
        try:
            terminal.print(f'ok       {name}: {check()}')
        except (LabError, OSError) as error:
            terminal.print(f'PROBLEM  {name}: {error}')
            return False
        return True

    results = [passes('host', _machine), passes('packages', _packages),
               passes('QEMU', _qemu),
               passes('provider', lambda: str(provider.find())),
               passes('cache', _folders),
               passes('guest kernel', _image), passes('memory', _memory)]
    return 0 if all(results) and passes('a guest', _boot) else 1
