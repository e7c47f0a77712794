# SPDX-License-Identifier: GPL-2.0-or-later
"""One command across guests: its processes, barrier and exit status."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import GuestGone, LabError
from ..guest import Guest
from ..host import Command
from ..process import Process, Sink
from ..reports import Watch
from .files import GuestFiles, name_unshared
from .terminal import LineSink, Status, Terminal

GUEST_DIR = '/run/lab'
GUEST_BIN = f'{GUEST_DIR}/bin'
_GRACE_SECONDS = 10
_POLL_SECONDS = 0.05
_NO_SUCH_HOST = 255  # as ssh has it
_job_numbers = itertools.count(1)


def install_tools(guest: Guest) -> None:
    guest.run(f'mkdir -p {GUEST_BIN} && cd {GUEST_BIN} && cat >lab-call && '
              'chmod +x lab-call && ln lab-call lab-barrier && '
              'ln lab-call lab-rsh',
              stdin=(Path(__file__).parent / 'guest-bin/lab-call').read_text())


def _in_background(work: Callable[[], object]) -> None:
    def quietly() -> None:
        # A guest's death is reported once, through its own process.
        with contextlib.suppress(LabError):
            work()

    threading.Thread(target=quietly, daemon=True).start()


class _Barrier:
    def __init__(self, members: Sequence[Guest]) -> None:
        self._arrivals = dict.fromkeys(members, 0)
        self._left: set[Guest] = set()
        self._changed = threading.Condition()

    def leave(self, guest: Guest) -> None:
        with self._changed:
            self._left.add(guest)
            self._changed.notify_all()

    def wait(self, guest: Guest) -> Guest | None:
        """Wait for all members, or return one that will never come."""
        with self._changed:
            turn = self._arrivals[guest] = self._arrivals.get(guest, 0) + 1
            self._changed.notify_all()
            while late := {member for member, count in self._arrivals.items()
                           if count < turn}:
                if lost := late & self._left:
                    return lost.pop()
                self._changed.wait()
        return None


class Job:
    """*members* run the command; lab-rsh reaches all of *guests*."""

    def __init__(self, guests: Mapping[Guest, GuestFiles],
                 members: Sequence[Guest],
                 terminal: Terminal, cwd: Path, env: Mapping[str, str],
                 labels: bool, bugs: Watch, timeout: float = 0) -> None:
        self._bugs = bugs
        self._guests = guests
        self._terminal = terminal
        self._cwd = cwd
        self._folder = f'{GUEST_DIR}/job{next(_job_numbers)}'
        self._env = {**env, 'PVRDMA_JOB': self._folder}
        self._labels = labels
        self._timeout = timeout
        self._started = time.monotonic()
        self._barrier = _Barrier(members)
        self._processes: list[tuple[Guest, Process]] = []
        self._sinks: list[LineSink] = []
        self.served: list[Guest] = []
        self._unfinished: set[Process] = set()
        self._failure: tuple[int, float] | None = None
        self._lock = threading.Lock()
        self._closed = False
        self._cut_short = False

    def __enter__(self) -> 'Job':
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
        for guest in self._guests:
            self._barrier.leave(guest)
        self._kill_processes()
        for sink in self._sinks:
            sink.flush()
        written = {}
        for guest in self.served:
            with self._tidying():
                written[guest.name] = self._guests[guest].settle(self._folder)
        name_unshared(written, self._terminal)

    def start(self, guest: Guest, command: Command,
              terminal: bool = False) -> Process:
        """Start a process whose status counts."""
        process = self._spawn(guest, command, terminal)
        self._unfinished.add(process)
        _in_background(lambda: self._watch(guest, process))
        return process

    def start_server(self, guest: Guest, command: Command) -> Process:
        """Return once it listens or has ended, or the job must end."""
        known = guest.listening_ports()
        server = self.start(guest, command)
        server.close_stdin()
        while server in self._unfinished and self.verdict() is None:
            with contextlib.suppress(GuestGone):
                if guest.listening_ports() - known:
                    break
            time.sleep(_POLL_SECONDS)
        return server

    def verdict(self, grace: float = 0) -> int | None:
        """Return a status if the job should not go on."""
        if self._terminal.gone.is_set():
            return Status.CANCELLED
        # After a hung task, or a peer's oops, the command may never end.
        if self._bugs.take() and not self._failure:
            self._failure = (Status.LAB_FAILED, time.monotonic())
        now = time.monotonic()
        late = self._timeout and now > self._started + self._timeout
        if self._failure and (late or now >= self._failure[1] + grace):
            return self._failure[0]
        return Status.TIMED_OUT if late else None

    def wait(self, keep_going: bool = False,
             except_for: Process | None = None) -> int:
        """Return the status that was first to be other than zero."""
        grace = float('inf') if keep_going else _GRACE_SECONDS
        while self._unfinished - {except_for}:
            if (status := self.verdict(grace)) is not None:
                self._cut_short = True
                self._terminal.note(
                    f'timed out after {self._timeout:g} s'
                    if status == Status.TIMED_OUT and not self._failure else
                    'stopping the remaining commands')
                return status
            time.sleep(_POLL_SECONDS)
        return self._failure[0] if self._failure else 0

    @contextlib.contextmanager
    def _tidying(self) -> Iterator[None]:
        try:
            yield
        except GuestGone:
            pass
        except LabError as error:
            self._terminal.note(str(error))

    def _kill_processes(self) -> None:
        """Only a job that has run to its end may leave a daemon."""
        sweeps = []
        for guest, process in self._processes:
            if process.running or self._cut_short:
                with self._tidying():
                    sweeps.append(guest.agent.sweep(process))
        deadline = time.monotonic() + _GRACE_SECONDS
        for sweep in sweeps:
            with self._tidying():
                sweep.wait(round(max(deadline - time.monotonic(), 0)))

    def _watch(self, guest: Guest, process: Process) -> None:
        try:
            status = process.wait(None, check=False).status
            reason = f'{guest.name} exited with status {status}'
        except GuestGone as error:
            status = Status.LAB_FAILED
            reason = (f'{guest.name} has crashed' if guest.crash() else
                      f'{error}\n{guest.console()[-4000:]}')
        with self._lock:
            if status and not self._failure and not self._closed:
                self._failure = (status, time.monotonic())
                if self._labels or process.status is None:
                    self._terminal.note(reason)
        self._barrier.leave(guest)
        self._unfinished.discard(process)

    def _spawn(self, guest: Guest, command: Command,
               terminal: bool = False) -> Process:
        sink = LineSink(self._terminal,
                        f'[{guest.name}] ' if self._labels else '')
        with self._lock:
            if self._closed:
                raise LabError('the job has ended')
            if guest not in self.served:
                self._guests[guest].refresh()
                self._serve_requests(guest)
            process = guest.spawn(command, env=self._env, cwd=self._cwd,
                                  terminal=terminal, sink=sink)
            self._sinks.append(sink)
            self._processes.append((guest, process))
        return process

    # The other end of guest-bin/lab-call

    def _serve_requests(self, guest: Guest) -> None:
        guest.run(f'mkdir {self._folder} && mkfifo {self._folder}/requests')
        self.served.append(guest)
        self._processes.append((guest, guest.spawn(
            f'exec cat <>{self._folder}/requests',
            sink=self._request_sink(guest))))

    def _request_sink(self, guest: Guest) -> Sink:
        partial = b''

        def dispatch(line: bytes) -> None:
            words = line.decode(errors='replace').split()
            _in_background(lambda: self._answer(guest, words))

        def sink(_: int, data: bytes) -> None:
            nonlocal partial
            *lines, partial = (partial + data).split(b'\n')
            for line in lines:
                dispatch(line)

        return sink

    def _answer(self, guest: Guest, words: list[str]) -> None:
        if len(words) < 2:
            return
        call = f'{self._folder}/{words[0]}'
        if words[1] == 'barrier':
            lost = self._barrier.wait(guest)
            reply = f'1 {lost.name} has ended without it' if lost else '0'
        else:
            reply = self._remote_shell(' '.join(words[2:]),
                                       guest.read(f'{call}.script'))
        guest.run(['sh', '-c', 'printf "%s\\n" "$1" 1<>"$0"', f'{call}.reply',
                   reply])

    def _remote_shell(self, name: str, script: str) -> str:
        for guest in self._guests:
            if name in (guest.name, guest.ip):
                try:
                    process = self._spawn(guest, script)
                    process.close_stdin()
                    return str(process.wait(None, check=False).status)
                except GuestGone:
                    return f'{_NO_SUCH_HOST} {name} is down'
        return f'{_NO_SUCH_HOST} there is no guest {name}'
