# SPDX-License-Identifier: GPL-2.0-or-later
"""Say why RDMA does not work in this guest, or build its driver."""

import argparse
import sys

from .doctor import examine
from .driver import build_all
from .system import Problem


def main(version: str) -> int:
    parser = argparse.ArgumentParser(prog='pvrdma-guest', description=__doc__)
    parser.add_argument('--version', action='version',
                        version=f'%(prog)s {version}')
    commands = parser.add_subparsers(dest='command', required=True)
    commands.add_parser(
        'doctor', help='check all that RDMA needs, and change nothing',
    ).add_argument('peer', nargs='?', metavar='PEER',
                   help='also check the way to this host')
    commands.add_parser(
        'build', help='build the driver for each kernel that lacks it')
    options = parser.parse_args()
    try:
        if options.command == 'build':
            return 0 if build_all() else 1
        return 0 if examine(options.peer) else 1
    except (Problem, OSError) as error:
        print(f'pvrdma-guest: {error}', file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
