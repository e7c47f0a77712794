# SPDX-License-Identifier: GPL-2.0-or-later
"""What a lab is made of, and what it can be asked to do.

A field takes its value from the command line's option of the same name.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..faults import Faults


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A new lab."""

    cwd: Path
    shares: list[Path]
    guests: int
    rxe: int
    devices: int
    stock: bool
    vfio_user: Path | None
    link: Literal['fabric', 'wire']
    mtu: int
    memory: int
    cpus: int
    disk: int
    kernel: Path | None
    modules: Path | None
    load: list[Path]
    append: list[str]
    qemu_args: list[str]
    gdb: bool
    properties: dict[str, str]
    pcap: Path | None
    trace: list[str]
    logs: Path | None
    print_qemu: bool
    faults: Faults


@dataclass(frozen=True, kw_only=True)
class Request:
    """Something for a lab to do. wire.py says which types a field may have."""


@dataclass(frozen=True, kw_only=True)
class JobRequest(Request):
    cwd: Path
    env: dict[str, str]
    timeout: float = 0
    stats: bool = False


@dataclass(frozen=True, kw_only=True)
class Exec(JobRequest):
    command: list[str]
    on: list[str]
    server: str | None
    pair: bool
    stop_server: bool
    keep_going: bool
    no_labels: bool


@dataclass(frozen=True, kw_only=True)
class Mpirun(JobRequest):
    command: list[str]
    launcher: str
    guests: int | None
    """How many were asked for, if the lab is this job's own."""
    no_rdma_check: bool


@dataclass(frozen=True, kw_only=True)
class Shell(JobRequest):
    guest: str


@dataclass(frozen=True, kw_only=True)
class ShowStatus(Request):
    print_qemu: bool = False


@dataclass(frozen=True, kw_only=True)
class ShowStats(Request):
    on: list[str]
    watch: bool
    json: bool


@dataclass(frozen=True, kw_only=True)
class Fault(Request):
    on: list[str]
    device: list[str]
    faults: Faults


@dataclass(frozen=True, kw_only=True)
class Load(Request):
    on: list[str]
    source: Path
    parameters: list[str]


@dataclass(frozen=True, kw_only=True)
class Kill(Request):
    guest: str


@dataclass(frozen=True, kw_only=True)
class Restart(Request):
    guest: str


@dataclass(frozen=True, kw_only=True)
class Migrate(Request):
    guest: str


@dataclass(frozen=True, kw_only=True)
class Down(Request):
    pass


ACTIONS: dict[str, type[Request]] = {
    'exec': Exec,
    'mpirun': Mpirun,
    'shell': Shell,
    'status': ShowStatus,
    'stats': ShowStats,
    'fault': Fault,
    'load': Load,
    'kill': Kill,
    'restart': Restart,
    'migrate': Migrate,
    'down': Down,
}


@dataclass(frozen=True)
class Invocation:
    """A command line. `up` has no request, and `doctor` no setup either."""

    name: str | None
    setup: Setup | None
    request: Request | None
