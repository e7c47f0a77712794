# SPDX-License-Identifier: GPL-2.0-or-later
"""One guest: its life, and the parts that do its other jobs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from . import migration, modules, provider, startup
from .agent import Agent
from .commands import Commands
from .device import Control, Device, QomControl
from .errors import GuestGone, LabError, LabTimeout
from .image import initramfs
from .image.kbuild import Module
from .qemu import Qemu, Site, device_id
from .qmp import Qmp
from .reports import Console, KernelReport, Watch
from .spec import GuestSpec

BOOT_TIMEOUT = 180


class Guest(Commands):
    """Make one with Cluster.boot()."""

    def __init__(self, site: Site, spec: GuestSpec, index: int,
                 hosts: Mapping[str, str]) -> None:
        super().__init__(spec.name or f'guest{index}', spec.search_path)
        self.site = site
        self.spec = spec
        self.index = index
        self.folder = site.folder / self.name
        self.devices = [Device(self, spec, index, number, self._control)
                        for number in range(spec.devices)]
        # Most guests have one device, so a guest stands for its first.
        first = self.devices[0]
        self.device, self.nic, self.mac = first.name, first.nic, first.mac
        self.ip, self.ip6 = first.ip, first.ip6
        self.link_local = first.link_local
        self.gid_index, self.counters = first.gid_index, first.counters
        self.get, self.set = first.get, first.set
        self._hosts = hosts
        self._boots = 0
        self._make_files()
        self.serial = Console(self.name, self.folder / 'console.log')
        self._launch()

    def __repr__(self) -> str:
        return f'<{self.spec.kind} guest {self.name}>'

    @property
    def alive(self) -> bool:
        return self.qemu.process.poll() is None

    @property
    def pid(self) -> int:
        return self.qemu.process.pid

    @property
    def tap(self) -> str | None:
        return self.qemu.ports[0].tap

    @property
    def qmp(self) -> Qmp:
        return self.qemu.qmp

    def wait_ready(self, timeout: float = BOOT_TIMEOUT) -> None:
        """Wait for the boot, then bring up the network and the RDMA ports."""
        try:
            self.agent.wait_for_boot(self._boots + 1, timeout)
            self._boots = self.agent.boots
            modules.stage(self, self.spec.own_modules)
            self.run(startup.script(self.folder, self.spec, self.devices,
                                    self._hosts), timeout=timeout)
            self.set_stock(self.spec.stock, timeout)
            for device in self.devices:
                device.mtu = self.spec.mtu
                device.wait_for_port(timeout)
            modules.insert(self, self.spec.own_modules)
        except LabError as error:
            self.kill()
            told = (list(map(str, Watch([self.serial]).take()))
                    or [f'Its console:\n{self.console()[-6000:]}'])
            raise type(error)('\n'.join([
                f'{self.name} did not start: {error}',
                *(text for text in told if text not in str(error))])) from None

    def kill(self) -> None:
        """Pull the plug."""
        self.qemu.close()

    def restart(self) -> None:
        """Boot in a new QEMU, with the same addresses and scratch disk."""
        self.kill()
        for device in self.devices:
            device.restarts += 1
            device.earlier_counts = {}
        self._launch()
        self.wait_ready()

    def reboot(self) -> None:
        """Reset the machine, in the same QEMU."""
        self.qmp('set-action', reboot='reset')
        self.qmp('system_reset')
        self.wait_ready()
        self.qmp('set-action', reboot='shutdown')

    def migrate(self, timeout: float = 120, **changes: Any) -> dict[str, Any]:
        """Migrate live to a new QEMU, and return the source's last report.

        Running commands go on. If it fails, the guest stays where it is.
        The report's "pause" is how long the guest stood still, in ms.
        """
        return migration.migrate(self, timeout, **changes)

    def load(self, built: Sequence[Module]) -> None:
        """Load outside modules in place of the old, now and at each boot."""
        modules.stage(self, built)
        modules.insert(self, built)
        self.spec = self.spec.with_modules(built)
        if any(module.name in self.spec.all_modules for module in built):
            # A driver takes its devices with it.
            self.run(startup.devices_script(self.spec, self.devices))
            for device in self.devices:
                device.mtu = self.spec.mtu
                device.wait_for_port()

    def console(self) -> str:
        """The kernel's messages, less the boot's. They outlive the guest."""
        try:
            return (self.folder / 'console.log').read_text(errors='replace')
        except FileNotFoundError:
            return ''

    def crash(self) -> KernelReport | None:
        """Return the kernel's last report, if it has died of that."""
        reports = self.serial.reports()[self._earlier_reports:]
        return reports[-1] if reports and reports[-1].fatal else None

    def kernel_log(self) -> str:
        """All of it, or the console if the guest no longer answers."""
        try:
            return self.run(['dmesg'], timeout=10).stdout
        except (GuestGone, LabTimeout):
            return self.console()

    def set_stock(self, stock: bool, timeout: float = 60) -> None:
        """Choose the provider of the programs that start from now on."""
        if stock:
            self.run(provider.STOCK_SCRIPT, timeout=timeout)
            self.env.pop(provider.VARIABLE, None)
        else:
            library = provider.find()
            self.run(f'set -e\n{provider.install_script(library)}',
                     stdin=library.read_bytes(), timeout=timeout)
            self.env[provider.VARIABLE] = provider.GUEST_NAME
        self.spec = dataclasses.replace(self.spec, stock=stock)

    def provider_in_use(self) -> str:
        """Return 'ours' or 'stock', by what a program gets."""
        report = self.run(['ibv_devinfo', '-v', '-d', self.device]).stdout
        return 'ours' if 'hca_core_clock:' in report else 'stock'

    def _control(self, number: int) -> Control:
        if self.qemu.servers:
            return self.qemu.servers[number]
        return QomControl(self.qmp, device_id(number))

    def _make_files(self) -> None:
        spec, image = self.spec, self.site.image
        self.folder.mkdir(exist_ok=True)
        if spec.disk:
            with open(self.folder / 'disk', 'wb') as disk:
                disk.truncate(spec.disk << 20)
        if spec.programs is not None:
            (self.folder / 'initramfs').write_bytes(
                image.initramfs.read_bytes() + initramfs.build_root(
                    spec.programs, spec.search_path, spec.files,
                    image.modules, spec.all_modules))

    def _launch(self) -> None:
        self._earlier_reports = len(self.serial.reports())
        self.qemu = Qemu(self.site, self.spec, self.index, self.folder)
        self.agent = Agent(self.qemu.agent_channel, self._explain_end)
        self._boots = 0

    def _explain_end(self) -> str:
        how = self.qemu.explain_end()
        crash = self.crash()
        return f'{self.name} has crashed\n{crash}' if crash else how
