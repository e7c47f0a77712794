# SPDX-License-Identifier: GPL-2.0-or-later
"""A command that runs in a guest."""

import enum
import re
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass

from .errors import CommandError, GuestGone, LabError, LabTimeout

_INPUT_WINDOW = 1 << 18


class Message(enum.IntEnum):
    """MessageType of image/init/agent.c."""

    SPAWN = 1
    STDIN = 2
    SIGNAL = 3
    READ = 4
    SWEEP = 5
    HOLD = 6
    READY = 7
    STDOUT = 8
    STDERR = 9
    EXIT = 10
    TAKEN = 11


Sink = Callable[[int, bytes], None]
"""Takes output as it comes: the descriptor (1 or 2), and the bytes."""


@dataclass(frozen=True)
class Result:
    status: int
    """As in a shell: 128 plus the number of a fatal signal."""
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


class Process:
    """Output is kept, unless a sink takes it. Leaving `with` kills."""

    def __init__(self, job: int, title: str,
                 send: Callable[[Message, int, bytes], None],
                 sink: Sink | None) -> None:
        self.job = job
        self.title = title
        self.status: int | None = None
        self._send = send
        self._sink = sink
        self._streams = {1: bytearray(), 2: bytearray()}
        self._lost: str | None = None
        self._queued_input = 0
        self._changed = threading.Condition()

    def __enter__(self) -> 'Process':
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self.status is None and self._lost is None

    @property
    def stdout(self) -> str:
        return self._streams[1].decode(errors='replace')

    @property
    def stderr(self) -> str:
        return self._streams[2].decode(errors='replace')

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def write(self, data: str | bytes) -> None:
        if payload := data.encode() if isinstance(data, str) else data:
            with self._changed:
                self._queued_input += len(payload)
            self._send(Message.STDIN, 0, payload)

    def wants_input(self, timeout: float) -> bool:
        """Whether it keeps up. Input waits in the guest's memory if not."""
        with self._changed:
            return self._changed.wait_for(
                lambda: self._queued_input < _INPUT_WINDOW, timeout)

    def close_stdin(self) -> None:
        self._send(Message.STDIN, 0, b'')

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signal its process group. SIGKILL reaches all that it started."""
        self._send(Message.SIGNAL, number, b'')

    def stop(self, timeout: float = 30) -> None:
        """Kill it and wait, if it still runs."""
        try:
            if self.running:
                self.kill()
                self.wait(timeout, check=False)
        except GuestGone:
            pass

    def wait(self, timeout: float | None = 60, check: bool = True) -> Result:
        with self._changed:
            if not self._changed.wait_for(lambda: not self.running, timeout):
                raise LabTimeout(self._report(f'ran for over {timeout} s'))
        if self.status is None:
            raise GuestGone(self._report(f'was cut off: {self._lost}'))
        if check and self.status:
            raise CommandError(
                self._report(f'ended with status {self.status}'))
        return Result(self.status, self.stdout, self.stderr)

    def wait_for(self, pattern: str, timeout: float = 60) -> 're.Match[str]':
        """Wait until the output matches. C programs may need stdbuf -oL."""
        def search() -> 're.Match[str] | None':
            return re.search(pattern, self.output, re.MULTILINE)

        with self._changed:
            self._changed.wait_for(lambda: search() or not self.running,
                                   timeout)
            if found := search():
                return found
        if self.running:
            raise LabTimeout(self._report(
                f'did not print /{pattern}/ in {timeout} s'))
        self.wait()
        raise LabError(self._report(f'ended and never printed /{pattern}/'))

    def _report(self, what: str) -> str:
        return f'{self.title} {what}\n{self.output[-8000:]}'.rstrip()

    def on_output(self, descriptor: int, data: bytes) -> None:
        if self._sink:
            self._sink(descriptor, data)
            return
        with self._changed:
            self._streams[descriptor] += data
            self._changed.notify_all()

    def on_input_taken(self, count: int) -> None:
        with self._changed:
            self._queued_input -= count
            self._changed.notify_all()

    def on_exit(self, status: int) -> None:
        with self._changed:
            self.status = status
            self._changed.notify_all()

    def on_lost(self, why: str) -> None:
        with self._changed:
            self._lost = why
            self._changed.notify_all()
