# SPDX-License-Identifier: GPL-2.0-or-later
"""The Ethernet segments of a cluster, and their form as Linux bridges."""

import abc
import itertools
import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import host
from .errors import LabError
from .host import Command

MAX_MTU = 9000


@dataclass(frozen=True)
class Port:
    """One NIC's place on a network."""

    netdev: str
    """Its -netdev option, less the id."""
    channel: socket.socket | None = None
    """A socket that QEMU must inherit."""
    tap: str | None = None


class Network(abc.ABC):
    @abc.abstractmethod
    def plug(self, segment: int = 0) -> Port:
        """Make a port. No frame passes from one segment to another."""

    def unplug(self, port: Port) -> None:
        """Free a port whose QEMU has ended."""

    def wrap(self, command: Command) -> list[str]:
        """Return a command line that runs within reach of the network."""
        return host.to_argv(command)

    @abc.abstractmethod
    def close(self) -> None:
        """End the network."""


class Bridge(Network):
    """Taps on a bridge, in a namespace that ends with us. It needs root."""

    name = 'br0'

    def __init__(self) -> None:
        if os.geteuid():
            raise LabError('a network of taps needs root')
        self._taps = itertools.count()
        self._bridges: dict[int, str] = {}
        self._holder = host.start(['unshare', '--net', 'sh', '-c',
                                   'echo; exec sleep infinity'],
                                  stdout=subprocess.PIPE)
        assert self._holder.stdout
        if not self._holder.stdout.readline():
            raise LabError('cannot make a network namespace')
        self.namespace = Path(f'/proc/{self._holder.pid}/ns/net')
        # The host's own IPv6 chatter would wake idle guests.
        self.run('f=/proc/sys/net/ipv6/conf/default/disable_ipv6\n'
                 'if [ -w $f ]; then echo 1 >$f; fi\n'
                 'ip link set lo up')
        self._bridge(0)

    def _bridge(self, segment: int) -> str:
        if segment not in self._bridges:
            name = f'segment{segment}' if segment else self.name
            self.run(f'ip link add {name} up type bridge mcast_snooping 0')
            self._bridges[segment] = name
        return self._bridges[segment]

    def plug(self, segment: int = 0) -> Port:
        bridge = self._bridge(segment)
        tap = f'tap{next(self._taps)}'
        self.run(['ip', '-batch', '-'], stdin=(
            f'tuntap add {tap} mode tap\n'
            f'link set {tap} mtu {MAX_MTU} master {bridge} up\n'))
        return Port(f'tap,ifname={tap},script=no,downscript=no', tap=tap)

    def unplug(self, port: Port) -> None:
        if port.tap:
            self.run(['ip', 'link', 'delete', port.tap])

    def wrap(self, command: Command) -> list[str]:
        return ['nsenter', f'--net={self.namespace}', *host.to_argv(command)]

    def run(self, command: Command, *, stdin: str = '',
            timeout: float = 60) -> str:
        """Run a host command in the namespace, and return what it printed."""
        return host.run(self.wrap(command), stdin=stdin, timeout=timeout)

    def popen(self, command: Command,
              **options: Any) -> 'subprocess.Popen[bytes]':
        return host.start(self.wrap(command), **options)

    def close(self) -> None:
        if self._holder.returncode is None:
            self._holder.kill()
            self._holder.communicate()
