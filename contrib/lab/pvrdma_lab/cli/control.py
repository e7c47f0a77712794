# SPDX-License-Identifier: GPL-2.0-or-later
"""How later commands reach a lab that stays.

The process that owns the guests listens on an abstract Unix socket, which
leaves no file. A client sends its standard streams and a request, and gets
back an exit status. Closing the connection cancels the action.
"""

import contextlib
import errno
import os
import signal
import socket
import struct
import threading
from collections.abc import Iterator

from ..errors import LabError
from . import wire
from .lab import Lab
from .requests import Down, Request, Setup, ShowStatus
from .terminal import Status, Terminal

_CREDENTIALS = struct.Struct('3i')
_STREAMS = [0, 1, 2]


def _address(name: str) -> str:
    return f'\0pvrdma-lab/{os.geteuid()}/{name}'


def _is_ours(connection: socket.socket) -> bool:
    """An abstract socket has no permissions, so each end checks the other."""
    _, user, _ = _CREDENTIALS.unpack(connection.getsockopt(
        socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return bool(user == os.geteuid())


@contextlib.contextmanager
def listen(name: str | None) -> Iterator[socket.socket | None]:
    """Claim a name. A lab without one cannot be reached."""
    if not name:
        yield None
        return
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(_address(name))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise LabError(f'lab "{name}" is up already: end it with `down`, '
                           'or choose another --name') from None
        listener.listen()
        yield listener


def _answer(connection: socket.socket, lab: Lab) -> None:
    if not _is_ours(connection):
        return
    _, streams, _, _ = socket.recv_fds(connection, 1, len(_STREAMS))
    if len(streams) != len(_STREAMS):
        return
    terminal = Terminal(*streams)

    def await_hangup() -> None:
        with contextlib.suppress(OSError):
            connection.recv(1)
        terminal.gone.set()

    request = None
    try:
        with connection.makefile('rb') as reader:
            request = wire.decode(reader.readline())
        threading.Thread(target=await_hangup, daemon=True).start()
        status = lab.perform(request, terminal)
    except LabError as error:
        terminal.note(str(error))
        status = Status.LAB_FAILED
    finally:
        terminal.close()
    with contextlib.suppress(OSError):
        connection.sendall(bytes([status]))
    if isinstance(request, Down):
        lab.ended.set()
        threading.Event().wait()  # the client returns when this process ends


def serve(listener: socket.socket, lab: Lab) -> None:
    def answer(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, ValueError):
            try:
                _answer(connection, lab)
            finally:
                connection.shutdown(socket.SHUT_RDWR)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=answer, args=[listener.accept()[0]],
                                 daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def ask(name: str, request: Request) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(_address(name))
        except ConnectionRefusedError:
            raise LabError(f'lab "{name}" is not up: start it with '
                           '`pvrdma-lab up`') from None
        if not _is_ours(connection):
            raise LabError(f'another user holds the name "{name}"')
        socket.send_fds(connection, [b'!'], _STREAMS)
        connection.sendall(wire.encode(request))
        with connection.makefile('rb') as reader:
            reply = reader.read()
    if not reply:
        raise LabError(f'lab "{name}" has ended')
    return reply[0]


def _keep_lab(name: str, setup: Setup, terminal: Terminal, ready: int) -> None:
    os.setsid()
    with listen(name) as listener, Lab(setup, terminal) as lab:
        assert listener
        serve(listener, lab)
        if status := lab.perform(ShowStatus(), terminal):
            terminal.note('the lab is up all the same')
        with open(os.devnull, 'r+') as nothing:
            for stream in _STREAMS:
                os.dup2(nothing.fileno(), stream)
        os.write(ready, bytes([status]))
        os.close(ready)
        lab.ended.wait()


def start_lasting_lab(name: str, setup: Setup, terminal: Terminal) -> int:
    """Fork the lab's owner. The parent returns once the guests are ready."""
    awaited, ready = os.pipe()
    owner = os.fork()
    if not owner:
        os.close(awaited)
        _keep_lab(name, setup, terminal, ready)
        return 0
    os.close(ready)
    try:
        if status := os.read(awaited, 1):
            return status[0]
    except BaseException:
        os.kill(owner, signal.SIGTERM)
        os.waitpid(owner, 0)
        raise
    os.waitpid(owner, 0)
    return Status.LAB_FAILED
