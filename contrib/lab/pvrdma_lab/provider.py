# SPDX-License-Identifier: GPL-2.0-or-later
"""Our libibverbs provider: where the host has it, and how a guest gets it."""

import os
import shlex
import sys
from pathlib import Path

from .errors import LabError

_FILE = 'libpvrdma-rdmav34.so'
_GUEST_FOLDER = '/run/pvrdma-provider'
_GUEST_NAME = f'{_GUEST_FOLDER}/libpvrdma'

ENVIRONMENT = {'RDMAV_DRIVERS': _GUEST_NAME}
"""For a libibverbs that reads only its own folder, as conda-forge's does."""


def find() -> Path:
    """Return $PVRDMA_PROVIDER, the checkout's build, or the installed one."""
    if chosen := os.environ.get('PVRDMA_PROVIDER'):
        if not Path(chosen).is_file():
            raise LabError(f'PVRDMA_PROVIDER is {chosen}, which is no file')
        return Path(chosen).absolute()
    checkout = Path(__file__).resolve().parent / '../../..'
    prefix = Path(sys.argv[0]).resolve().parent.parent
    for place in (checkout / 'build/contrib/contrib/provider' / _FILE,
                  *prefix.glob(f'lib*/pvrdma/{_FILE}'),
                  *prefix.glob(f'lib/*/pvrdma/{_FILE}')):
        if place.is_file():
            return place.resolve()
    raise LabError('our provider is not built: run scripts/build, set '
                   'PVRDMA_PROVIDER, or use the stock one with --stock')


def install_script(library: Path) -> str:
    """Return the commands that install it in a guest, from their input."""
    names = {_FILE} | {link.name for link
                       in library.parent.glob('libpvrdma-rdmav*.so')}
    return '\n'.join([
        f'mkdir {_GUEST_FOLDER} && cat >{_GUEST_FOLDER}/{_FILE}',
        *(shlex.join(['ln', '-s', _FILE, f'{_GUEST_FOLDER}/{name}'])
          for name in sorted(names - {_FILE})),
        # The last line loads first. This reaches programs with no environment.
        f'echo driver {_GUEST_NAME} >>/etc/libibverbs.d/vmw_pvrdma.driver'])
