# SPDX-License-Identifier: GPL-2.0-or-later
"""What guest tests share: the pool of guests, and paths between them."""

import contextlib
import dataclasses
import pathlib

import pytest

from pvrdma_lab import GuestGone, GuestSpec, LabError, Share, wait_until
from pvrdma_lab.host import SYSTEM_PATH
from pvrdma_lab.rdma import join_fabric

ROOT = pathlib.Path(__file__).resolve().parents[2]
BIN = ROOT / 'build/bin'
PATHS = ('fabric', 'wire', 'loopback', 'to-rxe', 'from-rxe')
PROVIDERS = ('ours', 'stock')
TOOL_PORT = 18515
KIB = 1 << 10
MIB = 1 << 20

_SESSION_SPECS = {
    'fabric0': GuestSpec(fabric=True, memory=2048),
    'fabric1': GuestSpec(fabric=True, memory=2048),
    'wire0': GuestSpec(memory=2048),
    'wire1': GuestSpec(memory=2048),
    'rxe': GuestSpec('rxe', memory=2048),
}


def paths(*names):
    """Run a test on these values of the `path` fixture only."""
    return pytest.mark.parametrize('path', names, indirect=True)


def full(*values):
    """A test parameter that only `scripts/test --full` runs."""
    return pytest.param(*values, marks=pytest.mark.full)


def counter_changes(guest, before):
    return {name: value - before.get(name, 0)
            for name, value in guest.counters().items()}


def wait_for_traffic(guest, link, amount=MIB):
    """Wait until the device has moved *amount* more bytes over *link*."""
    def moved():
        counters = guest.counters()
        return counters[f'tx-{link}-bytes'] + counters[f'rx-{link}-bytes']

    goal = moved() + amount
    wait_until(lambda: moved() >= goal, f'{link} traffic in {guest.name}')


class Guests:
    """Boots guests on demand, and checks on them after each test."""

    def __init__(self, cluster, vfio_user=False):
        self.cluster = cluster
        self.vfio_user = vfio_user
        self.stock = False
        self._session = {}
        self._may_die = set()
        self._console_seen = {}

    def boot(self, *specs):
        """Boot guests that end with the test."""
        return self.cluster.boot(*(
            dataclasses.replace(spec, shares=[Share(ROOT), *spec.shares],
                                search_path=f'{BIN}:{SYSTEM_PATH}',
                                vfio_user=self.vfio_user,
                                stock=spec.stock or self._wants_stock(spec))
            for spec in specs))

    def get(self, *names):
        """Return session guests, after booting those that do not run."""
        missing = [name for name in names if name not in self._session]
        self._session.update(zip(missing, self.boot(*(
            dataclasses.replace(_SESSION_SPECS[name], name=name)
            for name in missing))))
        found = [self._session[name] for name in names]
        for guest in found:
            if guest.spec.stock != self._wants_stock(guest.spec):
                guest.set_stock(not guest.spec.stock)
        return found

    def _wants_stock(self, spec):
        return self.stock or spec.kind == 'rxe'

    def expect_death(self, guest):
        self._may_die.add(guest)

    def faults(self):
        """Describe each guest that died, or whose kernel complained."""
        # A QEMU that the test killed is no fault.
        return [*map(str, self.cluster.kernel_reports()), *(
            f'{guest.name} died: {guest.qemu.explain_end()}\n'
            f'{self._new_console(guest)}' for guest in self.cluster.guests
            if not (guest.alive or guest.qemu.closed or guest.crash()
                    or guest in self._may_die))]

    def describe(self):
        for report in self.cluster.kernel_reports():
            yield f"{report.guest}'s kernel", report.text
        for guest in self.cluster.guests:
            text = self._new_console(guest)[-3000:]
            text += guest.qemu.messages[-3000:]
            if guest.alive and guest.spec.kind == 'pvrdma':
                with contextlib.suppress(LabError):
                    text += str({name: value for name, value
                                 in guest.counters().items() if value})
            yield guest.name, text

    def tidy(self):
        """Leave only healthy, idle session guests for the next test."""
        for guest in list(self.cluster.guests):
            if self._session.get(guest.name) is guest:
                if self._restore(guest):
                    continue
                del self._session[guest.name]
            self.cluster.remove(guest)
            self._console_seen.pop(guest, None)
        self._may_die.clear()
        if late := self.cluster.kernel_reports():
            pytest.fail('\n'.join(map(str, late)), pytrace=False)

    def _restore(self, guest):
        try:
            for process in guest.processes:
                process.stop(timeout=15)
            guest.devices[0].set_mtu(guest.spec.mtu)
        except LabError:
            return False
        self._console_seen[guest] = len(guest.console())
        return guest.alive and not guest.serial.reports()

    def _new_console(self, guest):
        return guest.console()[self._console_seen.get(guest, 0):]


class End:
    """One side of a path: a guest, and the addresses that it uses."""

    def __init__(self, guest, ip=None, link_local=None):
        self.guest = guest
        self.device = guest.device
        self.ip = ip or guest.ip
        self.ip6 = guest.ip6
        self.link_local = link_local or guest.link_local

    @property
    def gid_index(self):
        return self.guest.gid_index(self.ip)

    @property
    def link_local_index(self):
        return self.guest.gid_index(self.link_local)


@dataclasses.dataclass
class Path:
    name: str
    server: End
    client: End

    @property
    def link(self):
        """The name that the device's counters give this path."""
        return self.name if self.name in ('fabric', 'loopback') else 'netdev'

    def set_mtu(self, mtu):
        self.server.guest.devices[0].set_mtu(mtu)
        self.client.guest.devices[0].set_mtu(mtu)

    def run(self, server_command, client_command, *, port=None, output=None,
            timeout=60, **options):
        """Run both to success, and return their results."""
        with self.server.guest.serve(server_command, port=port, output=output,
                                     **options) as server:
            try:
                client = self.client.guest.run(client_command,
                                               timeout=timeout, **options)
            except LabError as error:
                raise type(error)(f'{error}\n--- {server.title} printed:\n'
                                  f'{server.output[-4000:]}') from None
            return server.wait(timeout), client

    def tool_commands(self, command, gid_option='-g', link_local=False):
        """Complete a command of the pingpong or perftest (-x) kind."""
        def at(end):
            index = end.link_local_index if link_local else end.gid_index
            return [*command, '-d', end.device, gid_option, index]

        return at(self.server), [*at(self.client), self.server.ip]

    def run_tool(self, command, *, gid_option='-g', link_local=False,
                 port=TOOL_PORT, **options):
        return self.run(*self.tool_commands(command, gid_option, link_local),
                        port=port, **options)

    @contextlib.contextmanager
    def start_tool(self, command, **options):
        """Keep a tool running at both ends; yield (server, client)."""
        listen, connect = self.tool_commands(command, **options)
        with self.server.guest.serve(listen, port=TOOL_PORT) as server, \
                self.client.guest.spawn(connect) as client:
            yield server, client

    @contextlib.contextmanager
    def carries(self, min_bytes):
        """Assert that this path's link moves that much, both ways summed."""
        guest = (self.server if self.name == 'from-rxe' else self.client).guest
        before = guest.counters()
        yield
        changes = counter_changes(guest, before)
        moved = changes[f'tx-{self.link}-bytes']
        if self.name != 'loopback':
            moved += changes[f'rx-{self.link}-bytes']
        assert moved >= min_bytes, changes


@contextlib.contextmanager
def open_path(guests, name):
    if name == 'loopback':
        guest, = guests.get('wire0')
        second = End(guest, f'10.77.1.{guest.index + 1}', 'fe80::77')

        def change_addresses(verb):
            guest.run(['ip', '-batch', '-'], stdin=''.join(
                f'address {verb} {address} dev {guest.nic}\n' for address
                in (f'{second.ip}/24', f'{second.link_local}/64')))

        change_addresses('replace')
        try:
            yield Path(name, End(guest), second)
        finally:
            with contextlib.suppress(GuestGone):
                change_addresses('delete')
        return
    server, client = guests.get(*{'fabric': ('fabric0', 'fabric1'),
                                  'wire': ('wire0', 'wire1'),
                                  'to-rxe': ('rxe', 'wire0'),
                                  'from-rxe': ('wire0', 'rxe')}[name])
    if name == 'fabric':
        join_fabric(server, client)
    yield Path(name, End(server), End(client))
