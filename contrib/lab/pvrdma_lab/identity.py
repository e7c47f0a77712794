# SPDX-License-Identifier: GPL-2.0-or-later
"""What tells one machine from another. Guests share the host's /etc."""

import os
import shlex
import uuid
from pathlib import Path

# These can name the host too, or hold its secrets for that name.
_HIDDEN = ('/etc/nvme/config.json', '/etc/nvme/hostkey')


def uuid_of(folder: Path) -> uuid.UUID:
    """A guest's folder outlasts restarts, and no other lab has its name."""
    return uuid.uuid5(uuid.NAMESPACE_URL, folder.as_uri())


def _contents(name: str, unique: uuid.UUID) -> dict[str, bytes]:
    lines = {
        '/etc/hostname': name,
        '/etc/machine-id': unique.hex,
        '/var/lib/dbus/machine-id': unique.hex,
        '/etc/nvme/hostid': str(unique),
        '/etc/nvme/hostnqn': f'nqn.2014-08.org.nvmexpress:uuid:{unique}',
        '/etc/iscsi/initiatorname.iscsi':
            f'InitiatorName=iqn.2016-04.com.open-iscsi:{unique.hex[:12]}',
    }
    return {'/etc/hostid': unique.bytes[:4],
            **{path: f'{line}\n'.encode() for path, line in lines.items()}}


def commands(folder: Path) -> list[str]:
    """Return the lines of a script that gives this guest its own."""
    name = folder.name
    files = _contents(name, uuid_of(folder))
    folders = sorted({str(Path(path).parent) for path in files})
    # The host's may be closed to the lab's user, and a file may be a link.
    closed = [folder for folder in folders
              if os.path.isdir(folder) and not os.access(folder, os.X_OK)]
    lines = [f'echo {name} >/proc/sys/kernel/hostname',
             *(f'mount -n -t tmpfs tmpfs {folder}' for folder in closed),
             shlex.join(['mkdir', '-p', *folders]),
             shlex.join(['rm', '-f', *files, *_HIDDEN])]
    for path, data in files.items():
        octal = ''.join(f'\\{byte:03o}' for byte in data)
        lines.append(f"printf '{octal}' >{path}")
    return lines
