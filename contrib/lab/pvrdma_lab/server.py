# SPDX-License-Identifier: GPL-2.0-or-later
"""A pvrdma-server process: one device, for a QEMU that lacks ours."""

import json
import os
import select
import subprocess
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import host
from .errors import CommandError, GuestGone, LabError
from .network import Network
from .spec import Value, value_text

_PROGRAM = 'pvrdma-server'
_SECONDS = 60


def find() -> Path:
    return host.find_program(_PROGRAM, f'bin/{_PROGRAM}', 'PVRDMA_SERVER')


class Server:
    """What it prints is added to *log*."""

    def __init__(self, folder: Path, properties: Mapping[str, Value | None],
                 log: Path, network: Network) -> None:
        self.folder = folder
        self._program = find()
        self.argv = host.to_argv([self._program, folder, *(
            f'{name}={value_text(value)}' for name, value in properties.items()
            if value is not None)])
        with open(log, 'ab') as file:
            start = file.tell()
            self.process = host.start(network.wrap(self.argv),
                                      stdout=subprocess.PIPE, stderr=file)
        self._closed = False
        assert self.process.stdout
        # It prints QEMU's options once it listens.
        with self.process.stdout as options:
            if not (select.select([options], [], [], _SECONDS)[0]
                    and os.read(options.fileno(), 1)):
                self.close()
                raise LabError(log.read_bytes()[start:].decode(
                    errors='replace').strip() or f'{_PROGRAM} did not start')

    def words(self, device_id: str, netdev: str, slot: int) -> list[str]:
        """Return the QEMU options that add this device."""
        return self._ask('--words', '--id', device_id, '--netdev', netdev,
                         '--slot', str(slot)).rstrip('\n').split('\n')

    def get(self, name: str) -> Any:
        return json.loads(self._ask('--get', name))

    def set(self, name: str, value: str | int | bool) -> None:
        self._ask('--set', f'{name}={value_text(value)}')

    @property
    def died(self) -> bool:
        return self.process.returncode is not None and not self._closed

    def on_death(self, action: Callable[[], None]) -> None:
        def watch() -> None:
            self.process.wait()
            if self.died:
                action()

        threading.Thread(target=watch, daemon=True).start()

    def close(self) -> None:
        self._closed = not self.died
        host.end(self.process, gently=True)

    def _ask(self, *words: str) -> str:
        try:
            return host.run([self._program, *words, self.folder],
                            timeout=_SECONDS)
        except CommandError as error:
            kind = LabError if self.process.poll() is None else GuestGone
            raise kind(str(error).splitlines()[-1]) from None
