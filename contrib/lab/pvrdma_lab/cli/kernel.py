# SPDX-License-Identifier: GPL-2.0-or-later
"""A lab's work on the kernel: its options, outside modules, and gdb."""

import dataclasses
import shlex
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import gdb
from ..cluster import Cluster
from ..errors import LabError
from ..guest import Guest
from ..image.kbuild import Module
from ..modules import ModuleInUse
from ..spec import GuestSpec
from .requests import Setup
from .terminal import Terminal

_POLL_SECONDS = 0.2


class KernelWork:
    def __init__(self, setup: Setup, cluster: Cluster) -> None:
        self._setup = setup
        self._cluster = cluster

    def complete(self, specs: Iterable[GuestSpec],
                 terminal: Terminal) -> list[GuestSpec]:
        """Add what the options ask of the kernel and of QEMU."""
        setup, completed = self._setup, []
        modules = [module for source in setup.load
                   for module in self._build(source, (), terminal)]
        for spec in specs:
            kernel_args, qemu_args = [*spec.kernel_args], [*spec.qemu_args]
            if setup.gdb:
                folder = self._cluster.folder / str(spec.name)
                kernel_args += gdb.KERNEL_ARGS
                qemu_args += gdb.qemu_args(folder)
                # It is said before the boot, which may be what hangs.
                script = gdb.write_script(folder, self._cluster.site.image)
                terminal.note(f'to debug {spec.name}, run: '
                              f'gdb -x {shlex.quote(str(script))}')
            completed.append(dataclasses.replace(
                spec.with_modules(modules),
                kernel_args=[*kernel_args, *setup.append],
                qemu_args=[*qemu_args, *setup.qemu_args]))
        return completed

    def note_symbols(self, guest: Guest) -> None:
        if self._setup.gdb:
            gdb.write_script(guest.folder, guest.site.image, guest)

    def await_debugger(self, terminal: Terminal) -> None:
        """Without this, a command would be over before gdb had started."""
        if not self._setup.gdb:
            return
        terminal.note('the command starts when gdb connects, and continues')
        while not any(gdb.attached(guest)
                      and guest.qmp('query-status')['running']
                      for guest in self._cluster.guests):
            time.sleep(_POLL_SECONDS)

    def load(self, guests: Sequence[Guest], source: Path,
             parameters: Sequence[str], terminal: Terminal) -> None:
        if len({guest.site.image for guest in guests}) > 1:
            raise LabError('the guests run different builds of the kernel: '
                           'restart them all')
        modules = self._build(source, parameters, terminal)
        busy = []
        for guest in guests:
            try:
                guest.load(modules)
                self.note_symbols(guest)
            except ModuleInUse as error:
                guest.spec = guest.spec.with_modules(modules)
                busy.append(f'{error}\n`pvrdma-lab restart {guest.name}` '
                            'boots it with the new one')
        if busy:
            raise LabError('\n'.join(busy))

    def renew(self, guest: Guest, terminal: Terminal) -> None:
        """Have the next boot use what the user has changed since the last."""
        self._cluster.renew_kernel()
        sources = {module.source: module.parameters
                   for module in guest.spec.own_modules}
        modules = [module for source, parameters in sources.items()
                   for module in self._build(source, parameters, terminal)]
        self._cluster.site.image.check(guest.spec.all_modules)
        guest.site = dataclasses.replace(guest.site,
                                         image=self._cluster.site.image)
        guest.spec = dataclasses.replace(
            guest.spec, own_modules=()).with_modules(modules)

    def _build(self, source: Path, parameters: Sequence[str],
               terminal: Terminal) -> list[Module]:
        return self._cluster.build_modules(source, parameters, terminal.note)
