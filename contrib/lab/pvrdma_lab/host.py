# SPDX-License-Identifier: GPL-2.0-or-later
"""Where things are on the host, and how its programs are run."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from .errors import CommandError, LabError, LabTimeout

Word = str | int | Path
Command = str | Sequence[Word]
"""A line for ``sh -c``, or an argument list that is passed unchanged."""

T = TypeVar('T')

SYSTEM_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'


def to_argv(command: Command) -> list[str]:
    if isinstance(command, str):
        return ['/bin/sh', '-c', command]
    return [str(word) for word in command]


def to_text(command: Command) -> str:
    if isinstance(command, str):
        return command
    return shlex.join(to_argv(command))


def cache_dir() -> Path:
    if chosen := os.environ.get('PVRDMA_CACHE'):
        return Path(chosen).absolute()
    base = os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache'
    return Path(base, 'pvrdma').absolute()


def find_program(name: str, built: str, variable: str) -> Path:
    """Return $*variable*, the checkout's build/*built*, or the installed."""
    if chosen := os.environ.get(variable):
        if not (found := shutil.which(chosen)):
            raise LabError(f'{variable} is {chosen}, which is no program')
        return Path(found).absolute()
    # The package is in CHECKOUT/contrib/lab, or in PREFIX/share/pvrdma.
    top = Path(__file__).resolve().parents[3]
    for place in (top / 'build' / built, top / 'bin' / name,
                  Path(sys.argv[0]).resolve().parent / name, name):
        if found := shutil.which(str(place)):
            return Path(os.path.abspath(found))
    raise LabError(f'{name} is not there: run scripts/build, install it, or '
                   f'set {variable}')


def find_qemu() -> Path:
    """Return a QEMU with the pvrdma device."""
    return find_program('qemu-system-x86_64-pvrdma', 'qemu-system-x86_64',
                        'PVRDMA_QEMU')


def environment() -> dict[str, str]:
    """Ours, but with the sbin folders that a user's PATH often lacks."""
    path = os.environ.get('PATH', os.defpath)
    return {**os.environ, 'PATH': f'{path}:{SYSTEM_PATH}'}


def run(command: Command, *, cwd: Path | None = None, stdin: str = '',
        timeout: float | None = None) -> str:
    """Run a host command to its end, and return what it printed."""
    argv = to_argv(command)
    try:
        done = subprocess.run(argv, cwd=cwd, input=stdin, timeout=timeout,
                              env=environment(), capture_output=True,
                              text=True, errors='replace')
    except FileNotFoundError:
        raise LabError(f'{argv[0]} is not installed') from None
    except subprocess.TimeoutExpired:
        raise LabTimeout(
            f'`{to_text(command)}` ran for over {timeout} s') from None
    if done.returncode:
        raise CommandError(f'`{to_text(command)}` ended with status '
                           f'{done.returncode}:\n{done.stdout}{done.stderr}')
    return done.stdout


# The kernel sends the parent-death signal when the *thread* that forked ends,
# so one lasting thread starts all children.
_parent = ThreadPoolExecutor(1, 'lab-parent')


def start(command: Command, **options: Any) -> 'subprocess.Popen[bytes]':
    """Start a process that cannot outlive this one, and ignores Ctrl-C."""
    argv = ['setpriv', '--pdeathsig', 'KILL', *to_argv(command)]
    options = {'stdin': subprocess.DEVNULL, 'env': environment(), **options}
    return _parent.submit(lambda: subprocess.Popen(
        argv, start_new_session=True, **options)).result()


def end(process: 'subprocess.Popen[bytes]', *, gently: bool) -> None:
    """*gently* gives it a moment to flush files and clean up."""
    if gently:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
    process.kill()
    process.wait()


def wait_until(probe: Callable[[], T | None], what: str,
               timeout: float = 60) -> T:
    """Return the first true result of *probe*."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        if result := probe():
            return result
        if time.monotonic() > deadline:
            raise LabTimeout(f'waited {timeout:g} s in vain for {what}')
        time.sleep(pause)
        pause = min(pause * 1.3, 0.2)


class ScratchDir:
    """A private folder that is removed even if this process is killed."""

    def __init__(self, parent: Path | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix='pvrdma-lab-', dir=parent))
        # A dying QEMU may still add a file, so a failed removal is repeated.
        self._janitor = subprocess.Popen(
            ['/bin/sh', '-c', 'trap "" HUP INT TERM; read -r _; '
             'rm -rf "$0" || { sleep 1; rm -rf "$0"; }', self.path],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL, cwd='/', env=environment(),
            start_new_session=True)

    def close(self) -> None:
        if self._janitor.returncode is None:
            self._janitor.communicate()
