# SPDX-License-Identifier: GPL-2.0-or-later
"""A small blocking QMP client; Debian 12 has no package of QEMU's own."""

import collections
import json
import socket
import threading
import time
from typing import Any

from .errors import GuestGone, LabError, LabTimeout

_TIMEOUT = 120
_EVENTS_KEPT = 1000


class QmpError(LabError):
    """QEMU refused a command."""


class Qmp:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._buffer = b''
        self._lock = threading.RLock()
        self._greeted = False
        self._last_id = 0
        self._events: collections.deque[dict[str, Any]] = collections.deque(
            maxlen=_EVENTS_KEPT)

    def close(self) -> None:
        self._channel.close()

    def __call__(self, command: str, /, **arguments: Any) -> Any:
        """Run a command. In argument names, _ stands for -."""
        return self.execute(command, {name.replace('_', '-'): value
                                      for name, value in arguments.items()})

    def execute(self, command: str, arguments: dict[str, Any]) -> Any:
        with self._lock:
            self._greet()
            self._last_id += 1
            request = {'execute': command, 'arguments': arguments,
                       'id': self._last_id}
            try:
                self._channel.sendall(json.dumps(request).encode())
            except OSError:
                raise GuestGone(f'QEMU ended before {command}') from None
            deadline = time.monotonic() + _TIMEOUT
            while True:
                reply = self._receive(command, deadline)
                if reply.get('id') == self._last_id:
                    break
        if 'error' in reply:
            raise QmpError(f'{command}: {reply["error"]["desc"]}')
        return reply['return']

    def wait_event(self, name: str, timeout: float = 60) -> dict[str, Any]:
        """Take the oldest event of this name."""
        deadline = time.monotonic() + timeout
        with self._lock:
            self._greet()
            while True:
                for event in self._events:
                    if event['event'] == name:
                        self._events.remove(event)
                        return event
                self._receive(name, deadline)

    def _greet(self) -> None:
        if not self._greeted:
            self._greeted = True
            self.execute('qmp_capabilities', {})

    def _receive(self, awaited: str, deadline: float) -> dict[str, Any]:
        while b'\n' not in self._buffer:
            try:
                self._channel.settimeout(max(deadline - time.monotonic(), .01))
                more = self._channel.recv(1 << 16)
            except TimeoutError:
                raise LabTimeout(f'QMP: no {awaited} in time') from None
            except OSError:
                more = b''
            if not more:
                raise GuestGone(f'QEMU ended during {awaited}')
            self._buffer += more
        line, _, self._buffer = self._buffer.partition(b'\n')
        message: dict[str, Any] = json.loads(line)
        if 'event' in message:
            self._events.append(message)
        return message
