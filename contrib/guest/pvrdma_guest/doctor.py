# SPDX-License-Identifier: GPL-2.0-or-later
"""Check each thing that RDMA needs, in the order in which they build up."""

import os
import re
import resource
from collections.abc import Callable
from pathlib import Path

from . import kernel as kernels
from . import network
from .kernel import DRIVER
from .system import (Problem, Risk, attempt, devices, installed_versions,
                     paired_nic, read, run)

_RELOAD = f'modprobe -r {DRIVER} && modprobe {DRIVER}'
_METAPACKAGE = re.compile(r'linux-image-((?:\d+\.\d+-)?(?:[a-z]+-)?amd64)')


def _devices() -> str:
    if not (found := devices()):
        raise Problem('this machine has no PVRDMA device (PCI 15ad:0820); '
                      'add one on the host')
    return ', '.join(device.name for device in found)


def _enforces_signatures() -> bool:
    lockdown = read('/sys/kernel/security/lockdown')
    return (read('/sys/module/module/parameters/sig_enforce') == 'Y'
            or '[integrity]' in lockdown or '[confidentiality]' in lockdown)


def _driver() -> str:
    kernel = kernels.running()
    if Path('/sys/module', DRIVER).exists():
        return f'{DRIVER} is loaded in {kernel}'
    if kernel not in kernels.installed():
        raise Problem(f'the modules of {kernel} are gone; reboot into a '
                      'kernel that is installed')
    kernel.check_driver()
    if f'/{DRIVER}.ko' not in run('modprobe', '--dry-run', '--verbose',
                                  '--use-blacklist', DRIVER):
        raise Problem(f'{DRIVER} is blacklisted, in /etc/modprobe.d or on '
                      "the kernel's command line")
    if not kernel.ships_driver and _enforces_signatures():
        raise Problem(f'{DRIVER} is not loaded, and this kernel takes only '
                      'modules with a signature that it trusts. Under Secure '
                      'Boot, run this and reboot: '
                      'mokutil --import /var/lib/dkms/mok.pub')
    raise Problem(f'{DRIVER} is not loaded; run: modprobe {DRIVER}')


class _Device:
    """Each check relies on those before it, and on what they found."""

    def __init__(self, pci: Path) -> None:
        self._pci = pci
        self._nic = self._name = self._report = ''
        self.addresses: list[network.Address] = []

    def nic(self) -> str:
        if not (nic := paired_nic(self._pci)):
            raise Problem('function 0 of its slot is no vmxnet3; add one '
                          'there on the host')
        if (nic / 'driver').resolve().name != 'vmxnet3':
            raise Problem(f'the vmxnet3 at {nic.name} lacks its driver; run: '
                          f'modprobe vmxnet3 && {_RELOAD}')
        if not (interface := next(nic.glob('net/*'), None)):
            raise Problem(f'the vmxnet3 at {nic.name} is in another network '
                          'namespace; use RDMA there')
        self._nic = interface.name
        return f'{self._nic}, {read(interface / "address")}'

    def binding(self) -> str:
        if not (found := next(self._pci.glob('infiniband/*'), None)):
            raise Problem(f'{DRIVER} has not taken it, as when that loads '
                          f'before vmxnet3; run: {_RELOAD}\n'
                          'If that fails too, dmesg says why.')
        self._name = found.name
        return self._name

    def files(self) -> str:
        names = [entry.name for entry in self._pci.glob('infiniband_verbs/*')]
        if not Path('/sys/class/misc/rdma_cm').exists():
            raise Problem('programs cannot use the connection manager; run: '
                          'modprobe rdma_ucm')
        files = [f'/dev/infiniband/{name}' for name in [*names, 'rdma_cm']]
        for file in files:
            if not os.path.exists(file):
                raise Problem(f'{file} is missing; in a container, pass it in')
            if not os.access(file, os.R_OK | os.W_OK):
                raise Problem(f'this user may not open {file}; run: '
                              f'chmod 666 {file}')
        return ', '.join(files)

    def provider(self) -> str:
        done = attempt('ibv_devinfo', '--verbose', '--ib-dev', self._name)
        said = ''.join(f'\n{line}' for line in done.stderr.splitlines())
        if done.returncode:
            raise Problem('libibverbs cannot open it; is ibverbs-providers '
                          'installed, and /etc/libibverbs.d/'
                          f'{DRIVER}.driver whole?{said}')
        self._report = done.stdout
        # Only ours has a clock.
        if 'hca_core_clock:' not in self._report:
            raise Risk('programs get the stock one, which lacks UC, windows '
                       'and ibv_wr_*(). Ours declines a device without our '
                       'extensions; else see $RDMAV_DRIVERS and '
                       f'/etc/libibverbs.d/{DRIVER}.driver{said}')
        return 'ours'

    def port(self) -> str:
        if not int(read(f'/sys/class/net/{self._nic}/flags'), 16) & 1:
            raise Problem(f'{self._nic} is down; configure it, or run: '
                          f'ip link set {self._nic} up')
        if not (active := re.search(
                r'(?s)state:\s*PORT_ACTIVE.*active_mtu:\s*(\d+)',
                self._report)):
            raise Problem(f'the host has the link of {self._nic} or of the '
                          'device down; set it up there')
        return f'active, path MTU {active[1]}'

    def gids(self) -> str:
        self.addresses = network.addresses_of(self._name, self._report)
        if not self.addresses:
            raise Problem(f'{self._nic} has no IP address but a link-local '
                          'one; configure it, or run: ip address add '
                          f'ADDRESS/PREFIX dev {self._nic}')
        return ', '.join(f'{address.ip} at GID index {address.gid_index}'
                         for address in self.addresses)

    def routes(self) -> str:
        return network.check_subnets(self.addresses)


def _check_limit(limit: int, whose: str, cure: str) -> str:
    memory = os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')
    if 0 <= limit < memory:
        raise Risk(f'{whose} can register only {limit >> 10} KiB, unless '
                   f"they are root's; {cure}")
    return f'{whose} can register all memory'


def _session_limit() -> str:
    return _check_limit(resource.getrlimit(resource.RLIMIT_MEMLOCK)[0],
                        'programs of this session',
                        'log in again, or see /etc/security/limits.d')


def _service_limit() -> str:
    limit = run('systemctl', 'show', '--value',
                '--property=DefaultLimitMEMLOCKSoft').strip()
    return _check_limit(int(limit) if limit.isdigit() else -1, 'services',
                        'see DefaultLimitMEMLOCK in: '
                        'systemd-analyze cat-config systemd/system.conf')


def _upgrades() -> str:
    if not (in_use := kernels.in_use()):
        return 'no kernel is installed here'
    for kernel in set(in_use) - {kernels.running()}:
        try:
            kernel.check_driver()
        except Problem as problem:
            raise Risk(f'RDMA may end at the next boot: {problem}') from None
    if all(kernel.ships_driver for kernel in in_use):
        return 'the kernel comes with the driver'
    present = installed_versions('linux-*', 'pvrdma-guest')
    wanted = ['pvrdma-guest', in_use[-1].source_package,
              *(f'linux-headers-{found[1]}' for name in present
                if (found := _METAPACKAGE.fullmatch(name)))]
    if missing := [name for name in wanted if name not in present]:
        raise Risk('the next kernel will get no driver; install: '
                   + ' '.join(missing))
    return 'the next kernel will get the driver'


def _passes(title: str, check: Callable[[], str]) -> bool:
    try:
        verdict, text = 'ok', check()
    except Risk as risk:
        verdict, text = 'warning', str(risk)
    except (Problem, OSError) as problem:
        verdict, text = 'PROBLEM', str(problem)
    print(f'{verdict:9}{title}: {text}'.replace('\n', '\n' + ' ' * 9))
    return verdict != 'PROBLEM'


def _examine_devices(peer: str | None) -> bool:
    works = True
    addresses = []
    for pci in devices():
        device = _Device(pci)
        works &= all(_passes(f'{pci.name} {title}', check) for title, check in
                     (('NIC', device.nic), ('name', device.binding),
                      ('files', device.files), ('provider', device.provider),
                      ('port', device.port), ('addresses', device.gids),
                      ('routes', device.routes)))
        addresses += device.addresses
    if works and peer is not None:
        name = peer
        return _passes('peer', lambda: network.check_peer(name, addresses))
    return works


def examine(peer: str | None) -> bool:
    results = [_passes('device', _devices) and _passes('driver', _driver)
               and _examine_devices(peer),
               _passes('memlock', _session_limit)]
    if Path('/run/systemd/system').exists():
        results.append(_passes('memlock', _service_limit))
    return all([*results, _passes('upgrades', _upgrades)])
