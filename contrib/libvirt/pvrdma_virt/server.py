# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-server: QEMU's options for it, and its systemd service."""

import re
import shutil
import sys
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from .system import Failure, run, say

PROGRAM = 'pvrdma-server'
QEMU_DEVICE = 'vfio-user-pci'

_FOLDERS = Path('/run/pvrdma')
_CONFIGURATIONS = Path('/etc/pvrdma')
_UNITS = Path('/etc/systemd/system')
_LONGEST_NAME = 48  # a socket's path holds 107 bytes


def words(folder: str, device_id: str, slot: int, bus: str | None,
          netdev: str) -> list[str]:
    beside_us = shutil.which(PROGRAM, path=Path(sys.argv[0]).parent)
    return run(beside_us or PROGRAM, '--words', '--id', device_id, '--netdev',
               netdev, *(['--bus', bus] if bus else []), '--slot', hex(slot),
               folder).splitlines()


class Service:
    """The server that we keep for one device of one domain."""

    def __init__(self, domain_name: str, device_id: str) -> None:
        name = f'{domain_name}.{device_id}'
        plain = re.sub(r'[^\w.-]', '_', name, flags=re.ASCII)[:_LONGEST_NAME]
        if plain != name:
            name = f'{plain}.{zlib.crc32(name.encode()):08x}'
        self.folder = str(_FOLDERS / name)
        self.unit = f'{PROGRAM}@{name}.service'
        self._file = _CONFIGURATIONS / f'{name}.conf'
        self._drop_in = _UNITS / f'{self.unit}.d/user.conf'

    @staticmethod
    def is_kept(folder: str) -> bool:
        return Path(folder).parent == _FOLDERS

    @staticmethod
    def _text(options: Sequence[str]) -> str:
        """systemd unquotes the file, and then $OPTIONS."""
        def quoted(text: str, special: str) -> str:
            return '"' + re.sub(f'([{special}])', r'\\\1', text) + '"'

        line = ' '.join(word if re.fullmatch(r'[\w=:/.+-]+', word) else
                        quoted(word, r'"\\') for word in options)
        return ('# pvrdma-libvirt rewrites this file; use its --set.\n'
                'OPTIONS=' + quoted(line, r'"\\$`') + '\n')

    def _present_text(self) -> str | None:
        return self._file.read_text() if self._file.exists() else None

    def would_restart(self, options: Sequence[str]) -> bool:
        return self._present_text() not in (None, self._text(options))

    def _start_with(self, text: str) -> None:
        self._file.write_text(text)
        run('systemctl', 'reset-failed', self.unit, check=False)
        try:
            run('systemctl', 'restart', self.unit)
        except Failure as error:
            complaint = run('journalctl', '--quiet', '--output=cat',
                            '--lines=1', f'--identifier={PROGRAM}',
                            f'--unit={self.unit}', check=False).strip()
            raise Failure(f'{self.unit} does not start: '
                          f'{complaint or error}') from None

    def _create(self, owner: tuple[int, int], undo: ExitStack) -> None:
        """It runs as QEMU does, since only its own user may connect."""
        run('systemctl', 'enable', self.unit)
        undo.callback(self.retire)
        for file in (self._file, self._drop_in):
            file.parent.mkdir(exist_ok=True)
        self._drop_in.write_text('[Service]\nUser=%d\nGroup=%d\n' % owner)
        run('systemctl', 'daemon-reload')

    def provide(self, options: Sequence[str], owner: tuple[int, int],
                undo: ExitStack) -> None:
        old, new = self._present_text(), self._text(options)
        if old == new:
            run('systemctl', 'start', self.unit)
            return
        if old is None:
            self._create(owner, undo)
        else:
            undo.callback(self._start_with, old)
        self._start_with(new)
        say(f'started {self.unit}')

    def retire(self) -> None:
        run('systemctl', 'disable', '--now', self.unit)
        self._file.unlink(missing_ok=True)
        self._drop_in.unlink(missing_ok=True)
        with suppress(OSError):
            self._drop_in.parent.rmdir()
