# SPDX-License-Identifier: GPL-2.0-or-later
"""Commands and files in a guest, by way of its agent."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import host
from .agent import Agent
from .errors import LabError, LabTimeout
from .host import Command, wait_until
from .process import Process, Result, Sink

_TCP_LISTENER = re.compile(r':([0-9A-F]{4}) 0+:0000 0A ')
_CM_LISTENER = re.compile(r'state LISTEN .*?src-addr \S+:(\d+)')


class Commands:
    """The part of a Guest that knows nothing of QEMU or the devices."""

    agent: Agent

    def __init__(self, name: str, search_path: str) -> None:
        self.name = name
        self.env = {'PATH': search_path, 'HOME': '/tmp', 'USER': 'root'}
        self.cwd = Path('/tmp')

    @property
    def processes(self) -> list[Process]:
        return self.agent.processes

    def spawn(self, command: Command, *, env: Mapping[str, str] | None = None,
              cwd: str | Path | None = None, terminal: bool = False,
              sink: Sink | None = None) -> Process:
        """Start a command as root. Its input stays open."""
        return self.agent.spawn(
            f'{self.name}: `{host.to_text(command)}`', host.to_argv(command),
            {**self.env, **(env or {})}, str(cwd or self.cwd), terminal, sink)

    def run(self, command: Command, *, check: bool = True,
            timeout: float | None = 60, stdin: str | bytes = b'',
            env: Mapping[str, str] | None = None,
            cwd: str | Path | None = None) -> Result:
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
        return self.agent.read(title, str(path)).wait(check=False)

    def write(self, path: str | Path, data: str | bytes) -> None:
        self.run(['sh', '-c', 'exec cat >"$0"', path], stdin=data)
