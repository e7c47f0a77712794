# SPDX-License-Identifier: GPL-2.0-or-later
"""One guest: its life, the commands in it, and its RDMA device."""

import dataclasses
import ipaddress
import os
import re
import shlex
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import host, provider
from .agent import Agent
from .errors import GuestGone, LabError, LabTimeout
from .host import Command, wait_until
from .image import initramfs
from .process import Process, Result, Sink
from .qemu import DEVICE_ID, Qemu, Site
from .qmp import Qmp
from .spec import Addresses, GuestSpec, Value

BOOT_TIMEOUT = 180
_DEVICE_PATH = f'/machine/peripheral/{DEVICE_ID}'
_GID_SLOTS_SEARCHED = 64
_SHARE_OPTIONS = 'trans=virtio,version=9p2000.L,msize=512000,cache=mmap'
_TCP_LISTENER = re.compile(r':([0-9A-F]{4}) 0+:0000 0A ')
_CM_LISTENER = re.compile(r'state LISTEN .*?src-addr \S+:(\d+)')


class Guest:
    """Make one with Cluster.boot()."""

    nic = 'eth0'

    def __init__(self, site: Site, spec: GuestSpec, index: int,
                 hosts: Mapping[str, str]) -> None:
        self.spec = spec
        self.index = index
        self.name = spec.name or f'guest{index}'
        addresses = Addresses.of(index)
        self.mac = addresses.mac
        self.ip = addresses.ip
        self.ip6 = addresses.ip6
        self.link_local = addresses.link_local
        self.device = 'vmw_pvrdma0' if spec.kind == 'pvrdma' else 'rxe0'
        self.mtu = spec.mtu
        self.env = {'PATH': spec.search_path, 'HOME': '/tmp', 'USER': 'root'}
        self.folder = site.folder / self.name
        self._site = site
        self._hosts = hosts
        self._boots = 0
        self._make_files()
        self._launch()

    def __repr__(self) -> str:
        return f'<{self.spec.kind} guest {self.name}>'

    # Life

    @property
    def alive(self) -> bool:
        return self.qemu.process.poll() is None

    @property
    def pid(self) -> int:
        return self.qemu.process.pid

    @property
    def tap(self) -> str | None:
        return self.qemu.port.tap

    def wait_ready(self, timeout: float = BOOT_TIMEOUT) -> None:
        """Wait for the boot, then bring up the network and the RDMA port."""
        try:
            self._agent.wait_for_boot(self._boots + 1, timeout)
            self._boots = self._agent.boots
            self.mtu = self.spec.mtu
            self.run(self._setup_script(), timeout=timeout)
            self.set_stock(self.spec.stock, timeout)
            self.wait_for_port(timeout)
        except LabError as error:
            self.kill()
            raise type(error)(f'{self.name} did not start: {error}\nIts '
                              f'console:\n{self.console()[-6000:]}') from None

    def kill(self) -> None:
        """Pull the plug."""
        self.qemu.close()

    def restart(self) -> None:
        """Boot in a new QEMU, with the same addresses and scratch disk."""
        self.kill()
        self._launch()
        self.wait_ready()

    def reboot(self) -> None:
        """Reset the machine, in the same QEMU."""
        self.qmp('set-action', reboot='reset')
        self.qmp('system_reset')
        self.wait_ready()
        self.qmp('set-action', reboot='shutdown')

    def _make_files(self) -> None:
        spec, image = self.spec, self._site.image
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
        self.qemu = Qemu(self._site, self.spec, self.index, self.folder)
        self._agent = Agent(self.qemu.agent_channel,
                            lambda: self.qemu.explain_end())
        self._boots = 0

    def _setup_script(self) -> str:
        hosts = ''.join(f'{ip} {name}\n' for name, ip in
                        {'localhost': '127.0.0.1', **self._hosts}.items())
        lines = [
            'set -e',
            f'echo {self.name} >/proc/sys/kernel/hostname',
            'echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad',
            'echo 0 >/proc/sys/net/ipv6/conf/default/router_solicitations',
            'echo 1 >/proc/sys/net/ipv6/conf/default/keep_addr_on_down',
            f'printf %s {shlex.quote(hosts)} >/etc/hosts',
            shlex.join(['modprobe', '--all', *self.spec.all_modules]),
            'ip -batch - <<END',
            'link set lo up',
            f'link set {self.nic} mtu {self.mtu} up',
            f'address add {self.ip}/24 dev {self.nic}',
            f'address add {self.ip6}/64 dev {self.nic} nodad',
            'END']
        if self.spec.kind == 'rxe':
            lines += [f'rdma link add {self.device} type rxe '
                      f'netdev {self.nic}']
        if self.spec.programs is None:
            for number, share in enumerate(self.spec.shares):
                lines += [shlex.join([
                    'mount', '-n', '--mkdir', '-t', '9p', '-o', _SHARE_OPTIONS,
                    f'share{number}', str(share.path)])]
        return '\n'.join(lines)

    # Migration

    def incoming(self, **changes: Any) -> Qemu:
        """Start a QEMU that awaits this guest; *changes* alter the spec."""
        return Qemu(self._site, dataclasses.replace(self.spec, **changes),
                    self.index, self.folder, ['-incoming', 'defer'])

    def move_to(self, destination: Qemu) -> None:
        """End the present QEMU, and carry on in one that has its state."""
        source, self.qemu = self.qemu, destination
        self._agent.continue_on(destination.agent_channel)
        source.close()
        self._agent.wait_for_channel(destination.agent_channel)

    def migrate(self, timeout: float = 120, **changes: Any) -> dict[str, Any]:
        """Migrate live to a new QEMU, and return the source's last report.

        Running commands go on. If it fails, the guest stays where it is.
        """
        def final_report() -> dict[str, Any] | None:
            report: dict[str, Any] = self.qmp('query-migrate')
            done = report['status'] in ('completed', 'failed', 'cancelled')
            return report if done else None

        def loaded() -> bool:
            status: str = destination.qmp('query-status')['status']
            return status != 'inmigrate'

        destination = self.incoming(**changes)
        try:
            with self._agent.quiet():
                uri = f'unix:{self.folder}/migration-{destination.process.pid}'
                destination.qmp('migrate-incoming', uri=uri)
                self.qmp('migrate', uri=uri)
                report = wait_until(final_report, 'the migration', timeout)
                if report['status'] != 'completed':
                    raise LabError(report.get('error-desc', report['status']))
                wait_until(loaded, 'the destination', timeout)
                self.move_to(destination)
        except LabError as error:
            destination.close(gently=True)
            destination.agent_channel.close()
            self.qmp('migrate_cancel')
            if self.qmp('query-status')['status'] == 'postmigrate':
                self.qmp('cont')
            raise LabError(f'{self.name} did not migrate: {error}\n'
                           f'{destination.messages}') from None
        self.spec = dataclasses.replace(self.spec, **changes)
        return report

    # Commands

    @property
    def processes(self) -> list[Process]:
        return self._agent.processes

    def spawn(self, command: Command, *, env: Mapping[str, str] | None = None,
              cwd: str | Path = '/tmp', terminal: bool = False,
              sink: Sink | None = None) -> Process:
        """Start a command as root. Its input stays open."""
        return self._agent.spawn(
            f'{self.name}: `{host.to_text(command)}`', host.to_argv(command),
            {**self.env, **(env or {})}, str(cwd), terminal, sink)

    def run(self, command: Command, *, check: bool = True,
            timeout: float | None = 60, stdin: str | bytes = b'',
            env: Mapping[str, str] | None = None,
            cwd: str | Path = '/tmp') -> Result:
        process = self.spawn(command, env=env, cwd=cwd)
        process.write(stdin)
        process.close_stdin()
        try:
            return process.wait(timeout, check)
        except LabTimeout:
            process.kill()
            raise

    def serve(self, command: Command, *, port: int | None = None,
              output: str | None = None, timeout: float = 60,
              **options: Any) -> Process:
        """Start a server, and wait until it is ready for clients.

        It is ready once it prints *output*, or else once it listens, by TCP or
        rdma_cm, on *port* or, by default, on any new port.
        """
        known = set() if port or output else self.listening_ports()
        server = self.spawn(command, **options)
        polls = 0

        def ready() -> bool:
            nonlocal polls
            polls += 1
            if not server.running:
                server.wait()
                raise LabError(f'{server.title} ended before it listened\n'
                               f'{server.output}')
            # Asking rdma_cm takes a process, which would slow the server.
            ports = self.listening_ports(cm=polls % 6 == 0) - known
            return port in ports if port else bool(ports)

        if output:
            server.wait_for(output, timeout)
        else:
            wait_until(ready, f'{server.title} to listen', timeout)
        return server

    def listening_ports(self, cm: bool = True) -> set[int]:
        tables = self.read('/proc/net/tcp') + self.read('/proc/net/tcp6')
        ports = {int(port, 16) for port in _TCP_LISTENER.findall(tables)}
        if cm:
            ids = self.run(['rdma', 'resource', 'show', 'cm_id']).stdout
            ports.update(map(int, _CM_LISTENER.findall(ids)))
        return ports

    def try_read(self, path: str | Path) -> str | None:
        result = self._read(path)
        return None if result.status else result.stdout

    def read(self, path: str | Path) -> str:
        result = self._read(path)
        if result.status:
            raise LabError(f'{self.name}: {path}: '
                           f'{os.strerror(result.status)}')
        return result.stdout

    def _read(self, path: str | Path) -> Result:
        title = f'{self.name}: reading {path}'
        return self._agent.read(title, str(path)).wait(check=False)

    def write(self, path: str | Path, data: str | bytes) -> None:
        self.run(['sh', '-c', 'exec cat >"$0"', path], stdin=data)

    def console(self) -> str:
        """The kernel's warnings and errors, which outlive a dead guest."""
        try:
            return (self.folder / 'console.log').read_text(errors='replace')
        except FileNotFoundError:
            return ''

    def kernel_log(self) -> str:
        """All of it, or the console if the guest no longer answers."""
        try:
            return self.run(['dmesg'], timeout=10).stdout
        except (GuestGone, LabTimeout):
            return self.console()

    # The RDMA device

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

    @property
    def port_path(self) -> str:
        return f'/sys/class/infiniband/{self.device}/ports/1'

    def port_active(self) -> bool:
        return 'ACTIVE' in (self.try_read(f'{self.port_path}/state') or '')

    def wait_for_port(self, timeout: float = 60) -> None:
        if self.try_read(f'{self.port_path}/state') is None:
            raise LabError(f'{self.name} has no RDMA device {self.device}')
        wait_until(self.port_active, f'the port of {self.name}', timeout)
        self.gid_index(self.ip)
        self.gid_index(self.ip6)

    def gid_index(self, address: str | None = None) -> int:
        """Wait for the GID of an address, by default the IPv4 one."""
        address = address or self.ip
        wanted = ipaddress.IPv6Address(
            address if ':' in address else f'::ffff:{address}').packed

        def search() -> list[int]:
            for index in range(_GID_SLOTS_SEARCHED):
                gid = self.try_read(f'{self.port_path}/gids/{index}')
                if gid and socket.inet_pton(socket.AF_INET6,
                                            gid.strip()) == wanted:
                    return [index]
            return []

        return wait_until(search, f'GID {address} in {self.name}', 20)[0]

    def set_mtu(self, mtu: int) -> None:
        if mtu != self.mtu:
            self.run(['ip', 'link', 'set', self.nic, 'mtu', mtu])
            self.mtu = mtu
            self.wait_for_port()

    @property
    def qmp(self) -> Qmp:
        return self.qemu.qmp

    def get(self, name: str) -> Any:
        """Read a property of the pvrdma device."""
        return self.qmp('qom-get', path=_DEVICE_PATH, property=name)

    def set(self, name: str, value: Value) -> None:
        self.qmp('qom-set', path=_DEVICE_PATH, property=name,
                 value=str(value) if isinstance(value, Path) else value)

    def counters(self) -> dict[str, int]:
        return dict(self.get('counters'))
