# SPDX-License-Identifier: GPL-2.0-or-later
"""The host's end of the channel to image/init/agent.c."""

import contextlib
import itertools
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from .errors import GuestGone, LabTimeout
from .process import Message, Process, Sink

_HEADER = struct.Struct('<4I')
_MAX_PAYLOAD = 1 << 16


class Agent:
    """One thread reads the channel, and hands each process its messages."""

    def __init__(self, channel: socket.socket,
                 explain_end: Callable[[], str]) -> None:
        self._channel = channel
        self._next_channel: socket.socket | None = None
        self._explain_end = explain_end
        self._ids = itertools.count(1)
        self._processes: dict[int, Process] = {}
        self._sending = threading.RLock()
        self._changed = threading.Condition()
        self._ended: str | None = None
        self._end_told = False
        self.boots = 0
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def processes(self) -> list[Process]:
        with self._changed:
            return list(self._processes.values())

    def wait_for_boot(self, number: int, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self.boots >= number or self._ended, timeout)
        if self._ended:
            raise GuestGone(self._ended)
        if self.boots < number:
            raise LabTimeout(f'no sign of life in {timeout:g} s')

    def spawn(self, title: str, argv: Sequence[str], env: Mapping[str, str],
              cwd: str, terminal: bool, sink: Sink | None) -> Process:
        strings = [cwd, *(f'{name}={value}' for name, value in env.items()),
                   '', *argv]
        payload = b''.join(os.fsencode(string) + b'\0' for string in strings)
        return self._request(title, Message.SPAWN, terminal, payload, sink)

    def read(self, title: str, path: str) -> Process:
        """Its status is an errno. This is far cheaper than running cat."""
        return self._request(title, Message.READ, 0, os.fsencode(path), None)

    def sweep(self, process: Process) -> Process:
        """Kill all that it started, even if it has ended. Ends with them."""
        return self._request(f'killing {process.title}', Message.SWEEP,
                             process.job, b'', None)

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        """Keep the channel empty, so that nothing gets lost or repeated."""
        with self._sending:
            try:
                self._request('the agent', Message.HOLD, 0, b'', None).wait()
                yield
            finally:
                with contextlib.suppress(GuestGone):
                    self.read('the agent', os.devnull)  # any request ends it

    def continue_on(self, channel: socket.socket) -> None:
        """Once the present channel ends, go on with this one."""
        self._next_channel = channel

    def wait_for_channel(self, channel: socket.socket) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._channel is channel or self._ended)

    def _request(self, title: str, kind: Message, arg: int, payload: bytes,
                 sink: Sink | None) -> Process:
        job = next(self._ids)

        def send(kind: Message, arg: int, payload: bytes) -> None:
            try:
                with self._sending:
                    self._channel.sendall(
                        _HEADER.pack(kind, job, arg, len(payload)) + payload)
            except OSError:
                raise GuestGone(f'{title}: {self._explain_end()}') from None

        process = Process(job, title, send, sink)
        with self._changed:
            if self._ended:
                # The whole of it can run to pages, which once is enough for.
                why = (self._ended.partition('\n')[0] if self._end_told
                       else self._ended)
                self._end_told = True
                raise GuestGone(f'{title}: {why}')
            self._processes[job] = process
        send(kind, arg, payload)
        return process

    def _receive(self, size: int) -> bytes:
        data = b''
        while len(data) < size:
            try:
                more = self._channel.recv(size - len(data))
            except ConnectionError:
                more = b''
            if not more:
                if not self._next_channel:
                    raise EOFError
                with self._changed:
                    self._channel.close()
                    self._channel = self._next_channel
                    self._next_channel = None
                    self._changed.notify_all()
            data += more
        return data

    def _lose_processes(self, why: str) -> None:
        for process in self._processes.values():
            process.on_lost(why)
        self._processes.clear()
        self._changed.notify_all()

    def _dispatch(self) -> None:
        kind, job, arg, size = _HEADER.unpack(self._receive(_HEADER.size))
        if size > _MAX_PAYLOAD:
            raise ValueError('the agent sent a malformed message')
        payload = self._receive(size)
        if kind == Message.READY:
            with self._changed:
                self.boots += 1
                self._lose_processes('the guest rebooted')
        elif kind == Message.EXIT:
            with self._changed:
                if process := self._processes.pop(job, None):
                    process.on_exit(arg)
        elif process := self._processes.get(job):
            if kind == Message.TAKEN:
                process.on_input_taken(arg)
            else:
                process.on_output(1 if kind == Message.STDOUT else 2, payload)

    def _serve(self) -> None:
        try:
            while True:
                self._dispatch()
        except EOFError:
            why = self._explain_end()
        except Exception as error:  # nobody may be left waiting
            why = str(error)
        with self._changed:
            self._ended = why
            self._end_told = bool(self._processes)
            self._channel.close()
            self._lose_processes(why)
