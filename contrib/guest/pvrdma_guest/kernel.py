# SPDX-License-Identifier: GPL-2.0-or-later
"""The guest's kernels, and what keeps one from having the driver."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from .system import Problem, read

DRIVER = 'vmw_pvrdma'
LOGS = Path('/var/log/pvrdma-guest')
_MODULES = Path('/lib/modules')


@dataclass(frozen=True)
class Kernel:
    release: str

    def __str__(self) -> str:
        return f'Linux {self.release}'

    @property
    def numbers(self) -> list[int]:
        return [int(number) for number in re.findall(r'\d+', self.release)]

    @property
    def source_package(self) -> str:
        return 'linux-source-' + '.'.join(map(str, self.numbers[:2]))

    @property
    def source_archive(self) -> Path:
        return Path(f'/usr/src/{self.source_package}.tar.xz')

    @property
    def failure_log(self) -> Path:
        return LOGS / f'{self.release}.log'

    def module(self, name: str) -> str | None:
        """Return its path in the kernel's folder, even if it is built in."""
        for index in 'modules.dep', 'modules.builtin':
            for line in read(_MODULES / self.release / index).splitlines():
                if f'/{name}.ko' in (path := line.partition(':')[0]):
                    return path
        return None

    @property
    def ships_driver(self) -> bool:
        return (self.module(DRIVER) or '').startswith('kernel/')

    def check_buildable(self) -> None:
        lacks = f'{self} lacks {DRIVER}'
        if 'CONFIG_INFINIBAND_VMWARE_PVRDMA=m' in read(
                f'/boot/config-{self.release}'):
            raise Problem(f'{lacks}, which its distribution packages apart; '
                          'on Ubuntu, run: apt-get install '
                          f'linux-modules-extra-{self.release}')
        for name in 'vmxnet3', 'ib_uverbs':
            if not self.module(name):
                raise Problem(f'{lacks}, and {name}, which that needs; use '
                              'another kernel')
        headers = f'linux-headers-{self.release}'
        missing = [package for package, file in (
            (headers, _MODULES / self.release / 'build/Module.symvers'),
            (self.source_package, self.source_archive)) if not file.exists()]
        if missing:
            raise Problem(f'{lacks}; to have it built, run: apt-get install '
                          + ' '.join(missing) + '\nIf apt no longer has '
                          'that, upgrade the kernel and reboot.')

    def check_driver(self) -> None:
        if self.module(DRIVER):
            return
        self.check_buildable()
        if self.failure_log.exists():
            raise self.failed_build()
        raise Problem(f'{self} lacks {DRIVER}; run: pvrdma-guest build')

    def failed_build(self) -> Problem:
        return Problem(f'{DRIVER} did not build for {self}; see '
                       f'{self.failure_log}, then run: pvrdma-guest build')


def running() -> Kernel:
    return Kernel(os.uname().release)


def installed() -> list[Kernel]:
    """Oldest first.  A removed kernel's folder stays, but not this file."""
    return sorted((Kernel(file.parent.name)
                   for file in _MODULES.glob('*/modules.order')),
                  key=lambda kernel: (kernel.numbers, kernel.release))


def in_use() -> list[Kernel]:
    """The one that runs, and the newest, which the next boot will take."""
    kernels = installed()
    return [kernel for kernel in kernels
            if kernel == running() or kernel.numbers == kernels[-1].numbers]
