# SPDX-License-Identifier: GPL-2.0-or-later
"""Guests that share a network and a fabric directory, and end together."""

import dataclasses
import fcntl
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import host, image
from .errors import KernelBug, LabError
from .guest import Guest
from .image import kbuild
from .network import Network
from .qemu import Site
from .reports import Console, KernelReport, Watch
from .spec import MAX_GUESTS, GuestSpec
from .switch import Switch

_KVM_BOOT_TIMEOUT = 10


def _boots_on_kvm(site: Site) -> bool:
    print('checking whether KVM works ...', file=sys.stderr, flush=True)
    spec = GuestSpec('rxe', name='kvm-check', netdev='hubport,hubid=0',
                     stock=True)
    # What a user's kernel lacks must not be held against KVM.
    guest = Guest(dataclasses.replace(site, accelerator='kvm',
                                      image=image.ensure_image()), spec, 0, {})
    try:
        guest.wait_ready(_KVM_BOOT_TIMEOUT)
    except LabError:
        return False
    finally:
        guest.kill()
    return True


def choose_accelerator(site: Site) -> str:
    """/dev/kvm may open and yet not work, so a boot decides, once a boot."""
    if chosen := os.environ.get('PVRDMA_ACCEL'):
        if chosen not in ('kvm', 'tcg'):
            raise LabError(f'PVRDMA_ACCEL is "{chosen}"; use kvm or tcg')
        return chosen
    if not os.access('/dev/kvm', os.R_OK | os.W_OK):
        return 'tcg'
    boot = Path('/proc/sys/kernel/random/boot_id').read_text().strip()
    host.cache_dir().mkdir(parents=True, exist_ok=True)
    with open(host.cache_dir() / 'accelerator', 'a+') as memo:
        fcntl.flock(memo, fcntl.LOCK_EX)
        memo.seek(0)
        noted_boot, _, verdict = memo.read().partition(' ')
        if noted_boot != boot or verdict not in ('kvm', 'tcg'):
            verdict = 'kvm' if _boots_on_kvm(site) else 'tcg'
            memo.truncate(0)
            memo.write(f'{boot} {verdict}')
    return verdict


def _print_warnings(text: str) -> None:
    sys.stderr.write(text)


class Cluster:
    """It owns *network*, which is a Switch by default.

    *kernel* is a build tree, or an image and its lib/modules/RELEASE folder.
    *qemu* takes the place of ours; see GuestSpec.vfio_user.
    """

    def __init__(self, network: Network | None = None, *,
                 kernel: Path | tuple[Path, Path] | None = None,
                 qemu: Path | None = None) -> None:
        self.guests: list[Guest] = []
        self.network = network or Switch()
        self._scratch = host.ScratchDir()
        self._kernel = kernel
        self._builds: host.ScratchDir | None = None
        self._hosts: dict[str, str] = {}
        self._consoles: list[Console] = []
        self._booted = 0
        self.folder = self._scratch.path
        try:
            site = Site(qemu or host.find_qemu(), 'tcg', self._image(),
                        self.network, self.folder)
            site.fabric.mkdir(mode=0o700)
            self.site = dataclasses.replace(
                site, accelerator=choose_accelerator(site))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> 'Cluster':
        return self

    def __exit__(self, _: object, error: BaseException | None,
                 __: object) -> None:
        self.close(error)

    def renew_kernel(self) -> None:
        """Later guests boot what the build tree holds now."""
        if self._builds:
            self.site = dataclasses.replace(self.site, image=self._image())

    def build_modules(self, source: str | Path, parameters: Sequence[str] = (),
                      warn: Callable[[str], object] = _print_warnings
                      ) -> list[kbuild.Module]:
        """Build a folder's modules, or one .ko, for the guests' kernel."""
        source = Path(source).absolute()
        files = [source]
        if kbuild.is_source(source):
            files, warnings = kbuild.build(self.site.image.headers(), source)
            if warnings:
                warn(warnings)
        return kbuild.describe(files, source, parameters)

    def launch(self, spec: GuestSpec) -> Guest:
        """Start a guest, and leave Guest.wait_ready() to the caller."""
        self.site.image.check(spec.all_modules)
        # Addresses are reused late, as peers may still remember them.
        taken = {guest.index for guest in self.guests}
        if len(taken) == MAX_GUESTS:
            raise LabError(f'a cluster holds at most {MAX_GUESTS} guests')
        while self._booted % MAX_GUESTS in taken:
            self._booted += 1
        guest = Guest(self.site, spec, self._booted % MAX_GUESTS, self._hosts)
        self._booted += 1
        self._hosts[guest.name] = guest.ip
        self._consoles.append(guest.serial)
        self.guests.append(guest)
        return guest

    def boot(self, *specs: GuestSpec) -> list[Guest]:
        """Boot guests side by side. Each knows the names of all so far."""
        guests = []
        pool = ThreadPoolExecutor(max(len(specs), 1))
        try:
            for spec in specs:
                guests.append(self.launch(spec))
            list(pool.map(Guest.wait_ready, guests))
        except BaseException:
            for guest in guests:
                self.remove(guest)
            raise
        finally:
            pool.shutdown()
        return guests

    def watch(self) -> Watch:
        return Watch(self._consoles)

    def kernel_reports(self) -> list[KernelReport]:
        """Return the bugs that kernels have reported since the last call."""
        return self.watch().take()

    def remove(self, guest: Guest) -> None:
        guest.qemu.close(gently=True)
        guest.serial.close()
        self.guests.remove(guest)
        self._hosts.pop(guest.name, None)

    def close(self, error: BaseException | None = None) -> None:
        """Raise KernelBug for the reports that nobody has asked for.

        If an *error* is on its way already, they are added to that.
        """
        try:
            while self.guests:
                self.remove(self.guests[-1])
        finally:
            self.network.close()
            self._scratch.close()
            if self._builds:
                self._builds.close()
        if untold := '\n'.join(str(report) for report in self.kernel_reports()
                               if report.text not in str(error)):
            if not error:
                raise KernelBug(untold)
            error.add_note(untold)

    def _image(self) -> image.Image:
        if not self._kernel:
            return image.ensure_image()
        if isinstance(self._kernel, tuple):
            return image.user_image(*self._kernel, self.folder)
        if not self._builds:
            # Modules can come to gigabytes, and /tmp may be in memory.
            host.cache_dir().mkdir(parents=True, exist_ok=True)
            self._builds = host.ScratchDir(host.cache_dir())
        return image.tree_image(Path(self._kernel), self._builds.path)
