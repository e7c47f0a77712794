#!/usr/bin/python3 -B
# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-libvirt. Its package lies beside it, or where meson installed it."""

import pathlib
import sys

sys.path.append(str(pathlib.Path(__file__).resolve().parent / '@PACKAGES@'))

try:
    from pvrdma_virt.cli import main
except ModuleNotFoundError as error:
    sys.exit(f'pvrdma-libvirt: it needs the Python package {error.name}')

sys.exit(main('@VERSION@'))
