# SPDX-License-Identifier: GPL-2.0-or-later
"""The user's standard streams, and guests' output on them."""

import contextlib
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator, Sequence

_LONGEST_LINE = 1 << 16


class Status:
    """The lab's own exit statuses, which follow those of timeout(1)."""

    TIMED_OUT = 124
    LAB_FAILED = 125
    CANCELLED = 128 + signal.SIGINT


class Terminal:
    def __init__(self, stdin: int, stdout: int, stderr: int) -> None:
        self.descriptors = (stdin, stdout, stderr)
        self.gone = threading.Event()
        """Set once the user has left, or nobody reads the output."""
        self._lock = threading.Lock()

    def write(self, stream: int, data: bytes) -> None:
        with self._lock:
            while data and not self.gone.is_set():
                descriptor = self.descriptors[stream]
                try:
                    data = data[os.write(descriptor, data):]
                except BlockingIOError:
                    select.select([], [descriptor], [], 1)
                except OSError:
                    self.gone.set()

    def print(self, text: str) -> None:
        self.write(1, os.fsencode(f'{text}\n'))

    def note(self, text: str) -> None:
        # During `shell`, a terminal does not return the carriage by itself.
        end = '\r\n' if os.isatty(self.descriptors[2]) else '\n'
        self.write(2, os.fsencode(
            f'pvrdma-lab: {text.rstrip()}\n'.replace('\n', end)))

    def close(self) -> None:
        self.gone.set()
        with self._lock:
            for descriptor in self.descriptors:
                os.close(descriptor)


class LineSink:
    """Passes on a process's output in whole lines, each after a label."""

    def __init__(self, terminal: Terminal, label: str) -> None:
        self._terminal = terminal
        self._label = label.encode()
        self._partial = {1: b'', 2: b''}

    def __call__(self, stream: int, data: bytes) -> None:
        if not self._label:
            self._terminal.write(stream, data)
            return
        *lines, rest = (self._partial[stream] + data).split(b'\n')
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b''
        self._partial[stream] = rest
        self._terminal.write(stream, b''.join(self._label + line + b'\n'
                                              for line in lines))

    def flush(self) -> None:
        for stream, rest in self._partial.items():
            if rest:
                self(stream, b'\n')


@contextlib.contextmanager
def raw_input_mode(wanted: bool) -> Iterator[None]:
    """Leave echo and Ctrl-C to the terminal in the guest."""
    if not (wanted and os.isatty(0)):
        yield
        return
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Align rows under the first; columns of numbers go to the right."""
    columns = []
    for column in zip(*rows):
        width = max(len(str(cell)) for cell in column)
        numeric = all(isinstance(cell, (int, float)) for cell in column[1:])
        columns.append([str(cell).rjust(width) if numeric
                        else str(cell).ljust(width) for cell in column])
    return '\n'.join('  '.join(row).rstrip() for row in zip(*columns))
