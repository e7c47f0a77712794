# SPDX-License-Identifier: GPL-2.0-or-later
"""The guest's programs, packages and PCI devices."""

import os
import subprocess
from pathlib import Path

_PVRDMA = 'pci:v000015ADd00000820'
_VMXNET3 = 'pci:v000015ADd000007B0'


class Problem(Exception):
    """Why RDMA does not work, and the cure."""


class Risk(Problem):
    """RDMA works, but not for every program, or not for good."""


def attempt(*argv: str | Path) -> 'subprocess.CompletedProcess[str]':
    # A user's PATH lacks modprobe.
    path = f'{os.environ.get("PATH", os.defpath)}:/usr/sbin:/sbin'
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True,
            errors='replace', env={**os.environ, 'PATH': path, 'LC_ALL': 'C'})
    except FileNotFoundError:
        raise Problem(f'{argv[0]} is not installed') from None


def run(*argv: str | Path) -> str:
    done = attempt(*argv)
    if done.returncode:
        raise Problem(f'{argv[0]} failed: '
                      f'{(done.stderr or done.stdout).strip()}')
    return done.stdout


def read(path: str | Path) -> str:
    """Return a file's text, or nothing if there is no such file."""
    try:
        return Path(path).read_text(errors='replace').strip()
    except FileNotFoundError:
        return ''


def installed_versions(*patterns: str) -> dict[str, str]:
    """By name, of the packages that match and are at least unpacked."""
    listing = attempt('dpkg-query', '--show', '--showformat',
                      r'${Package} ${db:Status-Status} ${Version}\n',
                      *patterns).stdout
    return {name: version for name, status, version
            in (line.split(' ') for line in listing.splitlines())
            if status not in ('not-installed', 'config-files')}


def devices() -> list[Path]:
    """Return the sysfs folder of each PVRDMA function."""
    return sorted(file.parent for file
                  in Path('/sys/bus/pci/devices').glob('*/modalias')
                  if read(file).startswith(_PVRDMA))


def paired_nic(device: Path) -> Path | None:
    nic = device.with_suffix('.0')
    return nic if read(nic / 'modalias').startswith(_VMXNET3) else None
