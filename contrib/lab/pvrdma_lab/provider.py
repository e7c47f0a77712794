# SPDX-License-Identifier: GPL-2.0-or-later
"""Our libibverbs provider: where the host has it, and how a guest gets it."""

import os
import shlex
from pathlib import Path

from .errors import LabError

_FILE = 'libpvrdma-rdmav34.so'
_GUEST_FOLDER = '/run/pvrdma-provider'
_CONFIGURATION = '/etc/libibverbs.d/vmw_pvrdma.driver'

VARIABLE = 'RDMAV_DRIVERS'
"""For a libibverbs that reads only its own folder, as conda-forge's does."""
GUEST_NAME = f'{_GUEST_FOLDER}/libpvrdma'
STOCK_SCRIPT = f'echo driver vmw_pvrdma >{_CONFIGURATION}'


def find() -> Path:
    """Return $PVRDMA_PROVIDER, the checkout's build, or the installed one."""
    if chosen := os.environ.get('PVRDMA_PROVIDER'):
        if not Path(chosen).is_file():
            raise LabError(f'PVRDMA_PROVIDER is {chosen}, which is no file')
        return Path(chosen).absolute()
    # The package is in CHECKOUT/contrib/lab, or in PREFIX/share/pvrdma.
    top = Path(__file__).resolve().parents[3]
    for folder in ('build/contrib/contrib/provider', 'lib*/pvrdma',
                   'lib/*/pvrdma'):
        for place in top.glob(f'{folder}/{_FILE}'):
            return place
    raise LabError('our provider is not built: run scripts/build, set '
                   'PVRDMA_PROVIDER, or use the stock one with --stock')


def install_script(library: Path) -> str:
    """Return the commands that install it in a guest, from their input."""
    copy = f'{_GUEST_FOLDER}/{_FILE}'
    names = {link.name for link in library.parent.glob('libpvrdma-rdmav*.so')}
    return '\n'.join([
        f'if [ -e {copy} ]; then cat >/dev/null; else',
        f'mkdir {_GUEST_FOLDER} && cat >{copy}',
        *(shlex.join(['ln', '-s', _FILE, f'{_GUEST_FOLDER}/{name}'])
          for name in sorted(names - {_FILE})),
        'fi',
        # The last line loads first. This reaches programs with no environment.
        STOCK_SCRIPT,
        f'echo driver {GUEST_NAME} >>{_CONFIGURATION}'])
