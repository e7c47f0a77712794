# SPDX-License-Identifier: GPL-2.0-or-later
"""One QEMU process: its command line, its channels and its end."""

import contextlib
import functools
import os
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import host, identity
from .errors import LabError
from .host import Word
from .image import Image
from .network import Network, Port
from .qmp import Qmp
from .server import Server
from .spec import Addresses, GuestSpec, Share, Value, value_text

_FIRST_SLOT = 0x10
_SHARE_RAM = 'fabric-share-ram'
_SESSION = 'pvrdma-lab-9p-session'
# A migration stays on this host. QEMU's own limits are for a network.
_MIGRATION = ('-global', 'migration.x-max-bandwidth=64G',
              '-global', 'migration.x-downtime-limit=50')
_MACHINE = 'q35,sata=off,smbus=off,i8042=off,vmport=off'
# Under emulation, five-level paging and byte-wise string moves only cost time.
_CPUS = {'kvm': 'host', 'tcg': 'max,la57=off,erms=off,fsrm=off'}
# An oops ends the guest, so that nothing waits for a half-dead kernel.
KERNEL_ARGS = ('console=ttyS0 loglevel=5 oops=panic panic=-1 mitigations=off '
               'cryptomgr.notests no_timer_check tsc=reliable audit=0 '
               'init_on_alloc=0 lsm=capability rcupdate.rcu_expedited=1')


@dataclass(frozen=True)
class Site:
    """What the guests of one cluster have in common."""

    qemu: Path
    accelerator: str
    image: Image
    network: Network
    folder: Path

    @property
    def fabric(self) -> Path:
        return self.folder / 'fabric'


def device_id(number: int) -> str:
    return f'rdma{number}'


def option(first: str, values: Mapping[str, Value | None]) -> str:
    """Return a QEMU option, with commas in its values escaped."""
    return ','.join([first, *(
        f'{name}={value_text(value).replace(",", ",,")}'
        for name, value in values.items() if value is not None)])


@functools.cache
def _devices(qemu: Path) -> list[str]:
    return re.findall(r'(?m)^name "(.*?)"',
                      host.run([qemu, '-device', 'help'], timeout=60))


def _has_sessions(qemu: Path) -> bool:
    """Only ours can save 9p's state; see contrib/lab/qemu."""
    return _SESSION in _devices(qemu)


def _exports(site: Site, spec: GuestSpec) -> dict[str, Share]:
    if spec.programs is not None:
        return {}
    return {'root': Share(Path('/')),
            'modules': Share(site.image.modules.parent),
            **{f'share{number}': share
               for number, share in enumerate(spec.shares)}}


def _export(qemu: Path, tag: str, share: Share) -> list[str]:
    words = ['-fsdev', option('local', {
        'id': tag, 'path': share.path, 'security_model': 'none',
        'multidevs': 'remap', 'readonly': not share.writable}),
        '-device',
        f'virtio-9p-pci,id=export-{tag},fsdev={tag},mount_tag={tag}']
    if _has_sessions(qemu):
        words += ['-device', f'{_SESSION},id=session-{tag},'
                  f'device=export-{tag}/virtio-backend']
    return words


def _command_line(words: Sequence[str]) -> str:
    """A quieter console would hide the kernel's reports."""
    quiet = re.compile(r'(?<!\S)(quiet|loglevel=[0-4])(?!\S)')
    return quiet.sub(r'\1 loglevel=5', ' '.join([KERNEL_ARGS, *words]))


def _files(site: Site, spec: GuestSpec, folder: Path) -> list[Word]:
    words: list[Word] = ['-kernel', site.image.kernel, '-append',
                         _command_line(spec.kernel_args)]
    words += ['-initrd', site.image.initramfs if spec.programs is None
              else folder / 'initramfs']
    for tag, share in _exports(site, spec).items():
        words += _export(spec.qemu or site.qemu, tag, share)
    if spec.disk:
        words += ['-drive', option('if=virtio', {
            'file': folder / 'disk', 'format': 'raw', 'cache': 'unsafe'})]
    return words


@functools.cache
def _can_share_ram(qemu: Path) -> bool:
    """A guest may run under an older release."""
    return _SHARE_RAM in subprocess.run(
        [qemu, '-device', 'pvrdma,help'], capture_output=True, text=True,
        check=False).stdout


def _shares_ram(site: Site, spec: GuestSpec) -> bool:
    """A lab's guests trust each other.  Some bring memory of their own."""
    return (spec.fabric and spec.kind == 'pvrdma' and not spec.wiring
            and bool(spec.properties.get('fabric', True))
            and bool(spec.properties.get(_SHARE_RAM, True))
            and not any('memory-backend' in str(word)
                        for word in spec.qemu_args)
            and (spec.vfio_user or _can_share_ram(spec.qemu or site.qemu)))


def _memory(site: Site, spec: GuestSpec) -> list[Word]:
    if not (spec.vfio_user or _shares_ram(site, spec)):
        return ['-m', spec.memory]
    # Under QEMU's own name for it, so that it migrates to any other guest.
    return ['-m', spec.memory, '-machine', 'memory-backend=pc.ram', '-object',
            f'memory-backend-memfd,id=pc.ram,size={spec.memory}M']


def _properties(site: Site, spec: GuestSpec,
                number: int) -> dict[str, Value | None]:
    properties: dict[str, Value | None] = {
        'fabric': site.fabric if spec.fabric else None,
        _SHARE_RAM: _shares_ram(site, spec) or None, **spec.properties}
    if number and properties.get('pcap'):
        first = Path(str(properties['pcap']))
        properties['pcap'] = first.with_stem(f'{first.stem}-{number}')
    return properties


def _wiring(site: Site, spec: GuestSpec, index: int, ports: Sequence[Port],
            servers: Sequence[Server]) -> list[Word]:
    words: list[Word] = []
    for number, port in enumerate(ports):
        netdev, slot = f'net{number}', f'{_FIRST_SLOT + number:x}'
        nic = (f'id=nic{number},netdev={netdev},'
               f'mac={Addresses.of(index, number).mac},romfile=,addr={slot}.0')
        words += ['-netdev', f'{port.netdev},id={netdev}']
        if spec.kind == 'rxe':
            words += ['-device', f'virtio-net-pci,{nic}']
            continue
        words += ['-device', f'vmxnet3,{nic},multifunction=on']
        if servers:
            words += servers[number].words(device_id(number), netdev,
                                           _FIRST_SLOT + number)
        else:
            words += ['-device', option('pvrdma', {
                'id': device_id(number), 'addr': f'{slot}.1', 'netdev': netdev,
                **_properties(site, spec, number)})]
    return words


def _start_servers(site: Site, spec: GuestSpec, index: int,
                   log: Path) -> list[Server]:
    if not spec.vfio_user or spec.kind == 'rxe':
        return []
    if 'vfio-user-pci' not in _devices(qemu := spec.qemu or site.qemu):
        raise LabError(f'{qemu} has no vfio-user-pci device; that came with '
                       'QEMU 10.1')
    with contextlib.ExitStack() as undo:
        servers = [undo.enter_context(contextlib.closing(Server(
            log.parent / device_id(number),
            {'mac': Addresses.of(index, number).mac, 'mtu': spec.mtu,
             **_properties(site, spec, number)}, log, site.network)))
            for number in range(spec.devices)]
        undo.pop_all()
    return servers


class Qemu:
    def __init__(self, site: Site, spec: GuestSpec, index: int, folder: Path,
                 extra_args: Sequence[Word] = ()) -> None:
        self._network = site.network
        self._log = folder / 'qemu.log'
        self._log.touch()
        self._log_start = self._log.stat().st_size
        self.servers = _start_servers(site, spec, index, self._log)
        self.ports = [
            Port(spec.netdev) if spec.netdev else site.network.plug(0),
            *map(site.network.plug, range(1, spec.devices))]
        self.agent_channel, agent = socket.socketpair()
        monitor_channel, monitor = socket.socketpair()
        self.qmp = Qmp(monitor_channel)
        self.closed = False
        self._sessions = _has_sessions(spec.qemu or site.qemu)
        self._exports = _exports(site, spec)
        self.argv = host.to_argv([
            spec.qemu or site.qemu, '-name', folder.name, '-nodefaults',
            '-uuid', str(identity.uuid_of(folder)),
            '-no-user-config', '-display', 'none', '-no-reboot',
            # The HPET wakes an idle QEMU all the time, but without it a second
            # CPU has no timer to fall back on.
            '-machine', f'{_MACHINE},hpet={"on" if spec.cpus > 1 else "off"}',
            '-accel', site.accelerator, '-cpu', _CPUS[site.accelerator],
            *_memory(site, spec), '-smp', spec.cpus,
            '-chardev', option('file', {'id': 'console', 'append': True,
                                        'path': folder / 'console.log'}),
            '-serial', 'chardev:console',
            '-chardev', f'socket,id=monitor,fd={monitor.fileno()}',
            '-mon', 'monitor,mode=control',
            '-chardev', f'socket,id=agent,fd={agent.fileno()}',
            '-device', 'virtio-serial-pci,max_ports=2',
            '-device', 'virtserialport,chardev=agent,nr=1',
            *_MIGRATION, *_files(site, spec, folder), *spec.qemu_args,
            *(spec.wiring or _wiring(site, spec, index, self.ports,
                                     self.servers)),
            *extra_args])

        inherited = [agent, monitor,
                     *(port.channel for port in self.ports if port.channel)]
        with open(self._log, 'ab') as log:
            self.process = host.start(
                site.network.wrap(self.argv), stdout=log, stderr=log,
                pass_fds=[channel.fileno() for channel in inherited])
        for channel in inherited:
            channel.close()
        # Without its server, a guest would wait for its NIC in vain.
        for server in self.servers:
            server.on_death(self.process.kill)

    @property
    def messages(self) -> str:
        """What QEMU and its servers have printed."""
        try:
            printed = self._log.read_bytes()[self._log_start:]
        except FileNotFoundError:
            return ''
        return printed.decode(errors='replace')

    def explain_end(self) -> str:
        try:
            status = self.process.wait(5)
        except subprocess.TimeoutExpired:
            return 'QEMU closed its channel'
        who = 'QEMU'
        for server in self.servers:
            if server.died:
                who, status = 'pvrdma-server', server.process.returncode
        how = f'by signal {-status}' if status < 0 else f'with status {status}'
        return f'{who} ended {how}\n{self.messages[-4000:]}'.rstrip()

    def cached_host_paths(self) -> set[str] | None:
        """Return what the guest remembers of them, if this QEMU can tell."""
        if not self._sessions:
            return None
        return {str(share.path / path)
                for tag, share in self._exports.items()
                if tag in ('root', 'modules')
                for path in self.qmp('qom-get', path=f'session-{tag}',
                                     property='paths')}

    def cpu_seconds(self) -> float:
        stat = Path(f'/proc/{self.process.pid}/stat').read_text()
        user, system = stat.rpartition(')')[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf('SC_CLK_TCK')

    def close(self, *, gently: bool = False) -> None:
        host.end(self.process, gently=gently)
        if not self.closed:
            self.closed = True
            self.qmp.close()
            for server in self.servers:
                server.close()
            for port in self.ports:
                self._network.unplug(port)
