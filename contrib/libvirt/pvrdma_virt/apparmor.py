# SPDX-License-Identifier: GPL-2.0-or-later
"""Let confined domains reach the paths that libvirt does not know of."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .system import say

_ABSTRACTION = Path('/etc/apparmor.d/abstractions/libvirt-qemu')
_ADDITIONS = Path('/etc/apparmor.d/abstractions/libvirt-qemu.d')
_LOCAL = Path('/etc/apparmor.d/local/abstractions/libvirt-qemu')
_INCLUDE = 'include if exists <abstractions/libvirt-qemu.d>'

SERVICES_RULE = '/run/pvrdma/*/* rwk,'


def _literal(path: str) -> str:
    return re.sub(rb'[^\w/.-]', lambda byte: b'\\x%02x' % byte[0][0],
                  os.fsencode(os.path.realpath(path))).decode()


def program_rule(path: str) -> str:
    return f'{_literal(path)} rmix,'


def file_rule(path: str) -> str:
    return f'{_literal(path)} rw,'


def capture_rule(path: str) -> str:
    """An earlier capture is kept as PATH.1, PATH.2 and so on."""
    return f'{_literal(path)}{{,.[0-9]*}} rwl,'


def folder_rule(path: str) -> str:
    return f'{_literal(path)}/{{,*}} rwk,'


def _append_missing(file: Path, lines: Iterable[str], *others: Path) -> None:
    present = {line.strip() for source in (file, *others) if source.is_file()
               for line in source.read_text(errors='replace').splitlines()}
    for line in lines:
        if line not in present:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open('a') as output:
                output.write(f'\n{line}\n')
            present.add(line)
            say(f'added "{line}" to {file}')


def allow(rules: Iterable[str]) -> None:
    """libvirt compiles a domain's profile anew each time that it starts."""
    # Debian 12's libvirt reads only the local file; Debian 13's, the folder.
    _append_missing(_LOCAL, [_INCLUDE], _ABSTRACTION)
    _append_missing(_ADDITIONS / 'pvrdma-local', rules, _ABSTRACTION,
                    _ADDITIONS / 'pvrdma')
