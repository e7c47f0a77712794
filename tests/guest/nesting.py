# SPDX-License-Identifier: GPL-2.0-or-later
"""Guests whose QEMU runs in another guest, which stands for a host with RDMA.

An inner guest is an ordinary Guest: its channels are relayed through the outer
one, and a local process stands in for its QEMU.
"""

import contextlib
import dataclasses
import os
import re
import signal
import socket
import threading

from pvrdma_lab import GuestGone
from pvrdma_lab.guest import Guest
from pvrdma_lab.network import Network, Port

BOOT_TIMEOUT = 900
_CHANNEL = re.compile(r'socket,id=(\w+),fd=(\d+)')


def _in_background(function):
    threading.Thread(target=function, daemon=True).start()


def _send_to(channel):
    def sink(_, data):
        with contextlib.suppress(OSError):
            channel.sendall(data)
    return sink


class _Nest(Network):
    """The place of one QEMU in the outer guest."""

    def __init__(self, outer, name, netdev, launcher):
        self._outer = outer
        self._name = name
        self._netdev = netdev
        self._launcher = launcher
        self._channels = []
        self._relays = []
        self.qemu = None

    def plug(self, segment=0):
        return Port(self._netdev)

    def _relay(self, word):
        """Turn an inherited socket into two FIFOs in the outer guest."""
        if not (found := _CHANNEL.fullmatch(word)):
            return word
        channel = socket.socket(fileno=os.dup(int(found[2])))
        fifo = f'/tmp/{self._name}-{found[1]}'
        self._outer.run(f'rm -f {fifo}.*; mkfifo {fifo}.in {fifo}.out')
        relay = self._outer.spawn(f'cat {fifo}.out & exec cat >{fifo}.in',
                                  sink=_send_to(channel))

        def forward():
            with contextlib.suppress(OSError, GuestGone):
                while data := channel.recv(1 << 16):
                    relay.write(data)

        _in_background(forward)
        self._channels.append(channel)
        self._relays.append(relay)
        return f'pipe,id={found[1]},path={fifo}'

    def wrap(self, command):
        reader, writer = os.pipe()
        self.qemu = self._outer.spawn(
            [*self._launcher, *map(self._relay, command)],
            sink=lambda _, data: os.write(writer, data))

        def await_end():
            with contextlib.suppress(GuestGone):
                self.qemu.wait(None, check=False)
            os.close(writer)
            os.close(reader)
            for channel in self._channels:
                with channel, contextlib.suppress(OSError):
                    channel.shutdown(socket.SHUT_RDWR)

        _in_background(await_end)
        return ['cat', f'/proc/{os.getpid()}/fd/{reader}']

    def unplug(self, port):
        self.close()

    def close(self):
        with contextlib.suppress(GuestGone):
            if self.qemu.running:
                self.qemu.kill(signal.SIGTERM)
                self.qemu.wait(120, check=False)
        for relay in self._relays:
            relay.stop()


def _accelerator_in(outer):
    """TCG emulates AMD-V, which is far quicker than TCG inside TCG."""
    found = outer.run('modprobe kvm_amd || modprobe kvm_intel', check=False)
    return 'tcg' if found.status else 'kvm'


def launch_inside(cluster, outer, spec, index, netdev='user', launcher=()):
    """Start a guest in *outer*, which shares the cluster's folder writably.

    *launcher* is a command to run its QEMU under.
    """
    # When any CPU restores its FPU, TCG's cpu_clear_ignne() rewrites the first
    # one's AMD-V flags with no lock. That can kill a guest there, or its host.
    launcher = ['taskset', '-c', f'1-{outer.spec.cpus - 1}', *launcher]
    site = dataclasses.replace(
        cluster.site, accelerator=_accelerator_in(outer),
        network=_Nest(outer, spec.name, netdev, launcher))
    return Guest(site, spec, index, {})
