# SPDX-License-Identifier: GPL-2.0-or-later
"""Messages, other programs and files."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_TIME_LIMIT = 120


class Failure(Exception):
    """What was asked cannot be done, for the reason given."""


def say(message: str) -> None:
    print(f'pvrdma-libvirt: {message}', file=sys.stderr)


def run(*words: str | Path, stdin: bytes = b'', check: bool = True) -> str:
    """Return what a program prints, or fail with its complaint."""
    try:
        result = subprocess.run(
            words, input=stdin, capture_output=True, timeout=_TIME_LIMIT,
            env={**os.environ, 'LC_ALL': 'C.UTF-8'})
    except OSError as error:
        raise Failure(f'cannot run {words[0]}: {error.strerror}') from None
    except subprocess.TimeoutExpired:
        raise Failure(f'{words[0]} does not answer') from None
    if check and result.returncode:
        lines = result.stderr.decode(errors='replace').splitlines()
        raise Failure(
            '; '.join(line.removeprefix('error: ') for line in lines if line)
            or f'{words[0]} ended with status {result.returncode}')
    return result.stdout.decode(errors='replace')


def overwrite(path: Path, data: bytes) -> None:
    """The file is either old or new, never cut short."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        new = Path(folder, path.name)
        new.write_bytes(data)
        shutil.copymode(path, new)
        if os.geteuid() == 0:
            os.chown(new, path.stat().st_uid, path.stat().st_gid)
        new.replace(path)
