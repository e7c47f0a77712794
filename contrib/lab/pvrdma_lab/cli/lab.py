# SPDX-License-Identifier: GPL-2.0-or-later
"""A lab: its guests, and the actions on them."""

import contextlib
import os
import select
import shlex
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import gdb, host
from ..cluster import Cluster
from ..device import Device
from ..errors import LabError
from ..guest import Guest
from ..process import Process
from ..spec import GuestSpec
from . import files, mpi, stats
from .job import GUEST_BIN, Job, install_tools
from .kernel import KernelWork
from .reporter import Reporter
from .requests import (Down, Exec, Fault, JobRequest, Kill, Load, Migrate,
                       Mpirun, Request, Restart, Setup, Shell, ShowStats,
                       ShowStatus)
from .terminal import Status, Terminal, table

_FAILED_RUNS_KEPT = 10


def _spec(setup: Setup, rank: int) -> GuestSpec:
    name = f'guest{rank}'
    properties = {**setup.faults.properties, **setup.properties}
    if setup.pcap:
        properties['pcap'] = setup.pcap / f'{name}.pcap'
    return GuestSpec(
        kind='rxe' if rank >= setup.guests - setup.rxe else 'pvrdma',
        name=name, fabric=setup.link == 'fabric', memory=setup.memory,
        cpus=setup.cpus, mtu=setup.mtu, disk=setup.disk, properties=properties,
        devices=setup.devices,
        # An MPI launcher can hand one guest's variables to the rxe guests.
        stock=setup.stock or setup.rxe == setup.guests,
        vfio_user=bool(setup.vfio_user),
        shares=files.shares(setup.cwd, setup.shares),
        qemu_args=[word for pattern in setup.trace
                   for word in ('-trace', pattern)])


def _chosen_devices(guest: Guest, names: Sequence[str]) -> list[Device]:
    """Return the devices named, or else all."""
    known = {name: device for device in guest.devices
             for name in (str(device.number), device.name, device.nic)}
    for name in names:
        if name not in known:
            last = guest.devices[-1]
            raise LabError(f'there is no device "{name}"; the last one is '
                           f'{last.number}, or {last.name}')
    return [known[name] for name in names] or guest.devices


def _forward_input(terminal: Terminal, process: Process) -> None:
    stdin = terminal.descriptors[0]
    try:
        while process.running and not terminal.gone.is_set():
            if (process.wants_input(0.1)
                    and select.select([stdin], [], [], 0.1)[0]):
                if not (data := os.read(stdin, 4096)):
                    process.close_stdin()
                    return
                process.write(data)
    except (OSError, LabError):
        terminal.gone.set()


class Lab:
    def __init__(self, setup: Setup, terminal: Terminal) -> None:
        specs = [_spec(setup, rank) for rank in range(setup.guests)]
        for folder in setup.pcap, setup.logs:
            if folder:
                os.makedirs(folder, exist_ok=True)
        self.ended = threading.Event()
        self._logs = setup.logs
        self._files: dict[Guest, files.GuestFiles] = {}
        self._life = threading.Lock()
        self._cluster = Cluster(kernel=(setup.kernel, setup.modules)
                                if setup.kernel and setup.modules
                                else setup.kernel, qemu=setup.vfio_user)
        self.kernel = KernelWork(setup, self._cluster)
        self.guests: list[Guest] = []
        launched = time.time()
        try:
            self.guests = self._cluster.boot(
                *self.kernel.complete(specs, terminal))
            for guest in self.guests:
                self._prepare(guest, launched)
        except BaseException as error:
            self._cluster.close(error)
            raise
        if setup.print_qemu:
            terminal.write(2, os.fsencode(self._command_lines() + '\n'))

    def __enter__(self) -> 'Lab':
        return self

    def __exit__(self, *_: object) -> None:
        self._close()
        self.ended.set()

    def perform(self, request: Request, terminal: Terminal) -> int:
        """Carry out a request, and return the exit status."""
        actions: dict[type[Request], Callable[[Any, Terminal], int | None]] = {
            Exec: self._exec,
            Mpirun: self._mpirun,
            Shell: self._shell,
            ShowStatus: self._status,
            ShowStats: self._stats,
            Fault: self._fault,
            Load: self._load,
            Kill: self._kill,
            Restart: self._restart,
            Migrate: self._migrate,
            Down: lambda *_: self._close(),
        }
        with Reporter(self._cluster.watch(), terminal) as reporter:
            try:
                status = actions[type(request)](request, terminal) or 0
            except LabError as error:
                reporter.explain(error)
                return Status.LAB_FAILED
        return Status.LAB_FAILED if reporter.told else status

    def finish(self, status: int, terminal: Terminal) -> None:
        """Keep the logs of a failed run, of which only the last few stay."""
        if self._logs or status in (0, Status.TIMED_OUT, Status.CANCELLED):
            return
        runs = host.cache_dir() / 'failed-runs'
        self._logs = runs / f'{time.strftime("%Y%m%d-%H%M%S")}-{os.getpid()}'
        self._logs.mkdir(parents=True)
        for old in sorted(runs.iterdir())[:-_FAILED_RUNS_KEPT]:
            shutil.rmtree(old, ignore_errors=True)
        terminal.note(f"the guests' logs are in {self._logs}")

    def _close(self) -> None:
        with self._life:
            try:
                for guest in self._cluster.guests:
                    self._save_logs(guest)
            finally:
                self._cluster.close()

    def _save_logs(self, guest: Guest) -> None:
        if self._logs:
            (self._logs / f'{guest.name}-kernel.log').write_text(
                guest.kernel_log())
            shutil.copy(guest.folder / 'qemu.log',
                        self._logs / f'{guest.name}-qemu.log')

    def _prepare(self, guest: Guest, launched: float) -> None:
        install_tools(guest)
        self._files[guest] = files.GuestFiles(guest, launched)
        self.kernel.note_symbols(guest)
        guest.env.update(
            PVRDMA_RANK=str(guest.index), PVRDMA_SIZE=str(len(self.guests)),
            PVRDMA_GUESTS=' '.join(each.name for each in self.guests),
            PVRDMA_ADDR=guest.ip, PVRDMA_DEVICE=guest.device,
            PVRDMA_ADDRS=' '.join(each.ip for each in guest.devices),
            PVRDMA_DEVICES=' '.join(each.name for each in guest.devices),
            PVRDMA_GID_INDEX=str(guest.gid_index()))

    def _find(self, name: str) -> Guest:
        for guest in self.guests:
            if name in (guest.name, str(guest.index)):
                return guest
        raise LabError(f'there is no guest "{name}"; the last one is '
                       f'{self.guests[-1].name}')

    def _running(self, names: Sequence[str]) -> list[Guest]:
        """Return the guests named, or else all that run."""
        chosen = list(dict.fromkeys(map(self._find, names)))
        for guest in chosen:
            if not guest.alive:
                raise LabError(f'{guest.name} is down; `pvrdma-lab restart '
                               f'{guest.name}` boots it')
        chosen = chosen or [guest for guest in self.guests if guest.alive]
        if not chosen:
            raise LabError('all guests are down')
        return chosen

    @contextlib.contextmanager
    def _job(self, request: JobRequest, terminal: Terminal,
             members: Sequence[Guest], labels: bool = False,
             presets: Mapping[str, str] | None = None) -> Iterator[Job]:
        env = {**(presets or {}), **request.env}
        env['PATH'] = ':'.join(filter(None, [env.get('PATH'), GUEST_BIN,
                                             host.SYSTEM_PATH]))
        job = Job(self._files, members, terminal, request.cwd, env, labels,
                  self._cluster.watch(), request.timeout)
        with (stats.metered(self.guests, job.served, terminal)
              if request.stats else contextlib.nullcontext()), job:
            yield job

    def _exec(self, request: Exec, terminal: Terminal) -> int:
        members = clients = self._running(request.on)
        command, server = request.command, None
        with self._job(request, terminal, members,
                       not request.no_labels) as job:
            if request.server or request.pair:
                first, clients = members[0], members[1:] or members
                server = job.start_server(first, request.server or command)
                command = [*command, first.ip] if request.pair else command
            if job.verdict() is None:
                for guest in clients:
                    job.start(guest, command).close_stdin()
            status = job.wait(request.keep_going,
                              server if request.stop_server else None)
        return status

    def _mpirun(self, request: Mpirun, terminal: Terminal) -> int:
        members = self._running([])
        presets = mpi.prepare(members)
        check = mpi.RdmaCheck(members)
        with self._job(request, terminal, members, presets=presets) as job:
            job.start(members[0],
                      [request.launcher, *request.command]).close_stdin()
            status = job.wait()
        if status or request.no_rdma_check:
            return status
        return check.verdict(terminal, needs_all=bool(request.guests))

    def _shell(self, request: Shell, terminal: Terminal) -> int:
        guest, = self._running([request.guest])
        stdin = terminal.descriptors[0]
        command = 'exec bash --norc'
        if interactive := os.isatty(stdin):
            columns, rows = os.get_terminal_size(stdin)
            command = (f'stty rows {rows} columns {columns}; '
                       f"PS1='\\h:\\w# ' {command}")
        with self._job(request, terminal, [guest]) as job:
            shell = job.start(guest, command, terminal=interactive)
            _forward_input(terminal, shell)
            status = job.wait()
        return status

    def _command_lines(self) -> str:
        return '\n'.join(
            shlex.join(argv) for guest in self.guests for argv in
            [*(server.argv for server in guest.qemu.servers), guest.qemu.argv])

    def _status(self, request: ShowStatus, terminal: Terminal) -> None:
        def row(guest: Guest, device: Device) -> list[object]:
            state = 'down'
            if guest.alive:
                state = 'active' if device.port_active() else 'port down'
            return [guest.name, state, device.name, device.ip,
                    guest.env['PVRDMA_GID_INDEX'],
                    guest.provider_in_use() if guest.alive else '-',
                    self._cluster.site.accelerator,
                    guest.pid if guest.alive else '-']

        rows = (row(guest, device) for guest in self.guests
                for device in guest.devices)
        terminal.print(self._command_lines() if request.print_qemu else table([
            ['guest', 'state', 'device', 'address', 'GID', 'provider',
             'accelerator', 'QEMU'], *rows]))

    def _stats(self, request: ShowStats, terminal: Terminal) -> None:
        stats.show(self._running(request.on), terminal, request.watch,
                   request.json)

    def _fault(self, request: Fault, terminal: Terminal) -> None:
        devices = {stats.label(guest, device): device
                   for guest in self._running(request.on)
                   if guest.spec.kind == 'pvrdma'
                   for device in _chosen_devices(guest, request.device)}
        if not devices:
            raise LabError('faults need a guest with the pvrdma device')
        for device in devices.values():
            device.set_faults(request.faults)
        terminal.print(stats.render_faults(devices))

    def _load(self, request: Load, terminal: Terminal) -> None:
        self.kernel.load(self._running(request.on), request.source,
                         request.parameters, terminal)

    def _kill(self, request: Kill, _: Terminal) -> None:
        with self._life:
            self._find(request.guest).kill()

    def _restart(self, request: Restart, terminal: Terminal) -> None:
        guest = self._find(request.guest)
        with self._life:
            if guest not in self._cluster.guests:
                raise LabError('the lab has ended')
            self.kernel.renew(guest, terminal)
            launched = time.time()
            guest.restart()
            self._prepare(guest, launched)

    def _migrate(self, request: Migrate, terminal: Terminal) -> None:
        with self._life:
            guest, = self._running([request.guest])
            if gdb.attached(guest):
                raise LabError(f'gdb would lose {guest.name}; detach it first')
            with self._files[guest].lock:
                report = guest.migrate()
        terminal.print(f'{guest.name} migrated in '
                       f'{report["total-time"] / 1000:.1f} s, with a pause of '
                       f'{report["pause"]:.0f} ms')
