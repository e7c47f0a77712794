# SPDX-License-Identifier: GPL-2.0-or-later
"""The command line, and the requests that it makes."""

import dataclasses
import os
import re
import shutil
import typing
from argparse import (REMAINDER, ArgumentParser, ArgumentTypeError, Namespace,
                      RawDescriptionHelpFormatter)
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ..faults import Faults
from ..network import MAX_MTU
from ..spec import MAX_DEVICES, MAX_GUESTS
from . import kernel_options
from .kernel_options import full_path
from .requests import ACTIONS, Invocation, Setup

DEFAULT_NAME = 'default'
_INHERITED = ('PATH', 'LANG', 'LC_ALL', 'TERM')
_Filled = TypeVar('_Filled')
_Number = TypeVar('_Number', int, float)

_EXAMPLES = '''examples:
  pvrdma-lab run -n 3 -- ibv_devinfo
  pvrdma-lab run -n 2 --pair --stats -- ibv_rc_pingpong -g 1
  pvrdma-lab mpirun -n 2 -- ./my-mpi-program
  pvrdma-lab up -n 2; pvrdma-lab shell guest1; pvrdma-lab down

See pvrdma-lab ACTION --help, and pvrdma-lab(1).'''


def _number(kind: Callable[[str], _Number], low: int,
            high: int) -> Callable[[str], _Number]:
    def number(text: str) -> _Number:
        value = kind(text)
        if not low <= value <= high:
            raise ArgumentTypeError(f'{text} is not from {low} to {high}')
        return value

    return number


def percentage(text: str) -> float:
    return _number(float, 0, 100)(text.removesuffix('%'))


def _lab_name(text: str) -> str:
    if not re.fullmatch(r'[\w.-]{1,40}', text, re.ASCII):
        raise ArgumentTypeError('use up to 40 letters, digits, ".", "_", "-"')
    return text


def _program(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise ArgumentTypeError(f'{text} is no program')
    return full_path(found)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition('=')
    if not (name and equals):
        raise ArgumentTypeError(f'"{text}" is not NAME=VALUE')
    return name, value


def _variable(text: str) -> tuple[str, str]:
    if '=' in text:
        return _assignment(text)
    if text not in os.environ:
        raise ArgumentTypeError(f'{text} is not set; give NAME=VALUE')
    return text, os.environ[text]


def _add_faults(parser: ArgumentParser) -> None:
    add = parser.add_argument_group('faults, in the packets that each '
                                    'pvrdma device sends').add_argument
    for name, verb in [('loss', 'lose'), ('corrupt', 'damage'),
                       ('reorder', 'reorder')]:
        add(f'--{name}', type=percentage, metavar='PERCENT',
            help=f'{verb} this share of packets')
    add('--delay-us', type=_number(int, 0, 10**6), metavar='N',
        help='delay packets by N microseconds')
    add('--seed', type=_number(int, 0, 2**31), metavar='N',
        help='choose another sequence of faults')


def _add_lab(parser: ArgumentParser, guests: int | None) -> None:
    add = parser.add_argument_group('the lab').add_argument
    add('-n', '--guests', type=_number(int, 1, MAX_GUESTS), default=guests,
        metavar='N', help=f'how many guests (default: {guests})' if guests else
        'boot N guests for this alone, rather than use the lab that is up')
    add('--rxe', type=_number(int, 0, MAX_GUESTS), default=0, metavar='N',
        help="the last N guests use Linux's rxe, not the pvrdma device")
    add('--devices', type=_number(int, 1, MAX_DEVICES), default=1, metavar='N',
        help='RDMA devices in each guest, each on its own subnet (default: 1)')
    add('--stock', action='store_true',
        help="programs get the distribution's libibverbs provider, not ours")
    add('--vfio-user', type=_program, metavar='QEMU',
        help='run this unpatched QEMU, 10.1 or later, with a pvrdma-server '
        'for each device')
    add('--link', choices=['fabric', 'wire'], default='fabric',
        help='shared memory (default), or RoCE v2 frames on the Ethernet')
    add('--mtu', type=_number(int, 1280, MAX_MTU), default=1500,
        help='of the Ethernet (default: 1500)')
    add('--memory', type=_number(int, 256, 1 << 20), default=1024,
        metavar='MIB', help='for each guest (default: 1024)')
    add('--cpus', type=_number(int, 1, 255), default=1, metavar='N',
        help='for each guest (default: 1)')
    add('--disk', type=_number(int, 0, 1 << 24), default=0, metavar='MIB',
        help='give each guest an empty /dev/vda')
    add('--share', type=full_path, action='append', default=[], dest='shares',
        metavar='DIR', help='share this folder as the current one is: '
        'writable and live; may repeat')
    add('--property', type=_assignment, action='append', default=[],
        dest='properties', metavar='NAME=VALUE', help='for -device pvrdma')
    add('--pcap', type=full_path, metavar='DIR',
        help="capture each device's packets in DIR/GUEST.pcap")
    add('--trace', action='append', default=[], metavar='PATTERN',
        help="put QEMU's trace events in the logs; needs --logs")
    add('--logs', type=full_path, metavar='DIR',
        help="keep the kernels' and QEMUs' logs here, whatever happens")
    add('--print-qemu', action='store_true',
        help='print the QEMU command lines')
    kernel_options.add_to_lab(parser)
    _add_faults(parser)


def _add_targets(parser: ArgumentParser) -> None:
    parser.add_argument('--on', action='append', default=[], metavar='GUEST',
                        help='only this guest, by name or rank; may repeat')


def _add_environment(parser: ArgumentParser) -> None:
    parser.add_argument('-e', '--env', type=_variable, action='append',
                        default=[], metavar='NAME[=VALUE]',
                        help='set a variable, or pass on ours')


def _add_job(parser: ArgumentParser, metavar: str) -> None:
    _add_environment(parser)
    add = parser.add_argument
    add('--timeout', type=_number(float, 0, 10**8), default=0, metavar='S',
        help='stop the command after S seconds, and exit with 124')
    add('--stats', action='store_true',
        help="print what the devices counted while it ran")
    add('command', nargs=REMAINDER, metavar=f'-- {metavar}')


def _add_command(parser: ArgumentParser) -> None:
    _add_targets(parser)
    form = parser.add_mutually_exclusive_group().add_argument
    form('--server', metavar='LINE',
         help='run this shell line in the first guest, and COMMAND in the '
         'others once it listens, by TCP or rdma_cm')
    form('--pair', action='store_true',
         help="likewise, with COMMAND as the server; the clients' COMMAND "
         "gets the server's address as its last argument")
    add = parser.add_argument
    add('--stop-server', action='store_true',
        help='stop the server when the clients have ended')
    add('--keep-going', action='store_true',
        help='when one guest fails, wait for the others however long it takes')
    add('--no-labels', action='store_true', help='pass output on unchanged')
    _add_job(parser, 'COMMAND...')


def _make_parser(version: str) -> ArgumentParser:
    parser = ArgumentParser(
        prog='pvrdma-lab', epilog=_EXAMPLES, allow_abbrev=False,
        formatter_class=RawDescriptionHelpFormatter,
        description="Run the host's programs in connected guests that have "
        'RDMA devices.')
    parser.add_argument('--version', action='version',
                        version=f'pvrdma-lab {version}')
    actions = parser.add_subparsers(dest='action', required=True,
                                    metavar='ACTION')

    def action(name: str, summary: str) -> ArgumentParser:
        sub = actions.add_parser(name, help=summary, allow_abbrev=False,
                                 description=f'{summary[0].upper()}'
                                 f'{summary[1:]}.')
        if name != 'doctor':
            sub.add_argument('--name', type=_lab_name,
                             help="the lab's name, to tell several apart")
        return sub

    sub = action('run', 'boot guests, run a command in each, and end them')
    _add_lab(sub, 2)
    _add_command(sub)
    _add_lab(action('up', 'boot guests that stay'), 2)
    _add_command(action('exec', 'run a command in each guest that is up'))
    sub = action('mpirun', 'run mpirun across the guests')
    sub.add_argument('--launcher', default='mpirun', metavar='PROGRAM',
                     help='such as mpirun.mpich (default: mpirun)')
    sub.add_argument('--no-rdma-check', action='store_true',
                     help='pass a job even if RDMA did not reach every guest')
    _add_lab(sub, None)
    _add_job(sub, 'MPIRUN_ARGUMENT...')
    sub = action('shell', 'open a shell in a guest')
    sub.add_argument('guest', nargs='?', default='0', metavar='GUEST')
    _add_environment(sub)
    _add_lab(sub, None)
    action('status', 'list the guests').add_argument(
        '--print-qemu', action='store_true',
        help='print the QEMU command lines instead')
    sub = action('stats', 'show traffic, QPs, retransmissions and drops')
    _add_targets(sub)
    sub.add_argument('--watch', action='store_true',
                     help='refresh each second, with rates')
    sub.add_argument('--json', action='store_true', help='print JSON')
    sub = action('fault', 'change the faults, and show them')
    _add_targets(sub)
    sub.add_argument('--device', action='append', default=[],
                     help='only this device, by number or name; may repeat')
    for state in 'down', 'up':
        sub.add_argument(f'--link-{state}', dest='link_down', default=None,
                         action='store_const', const=state == 'down',
                         help=f'take the RDMA link {state}')
    _add_faults(sub)
    sub = action('load', 'build kernel modules, and load them in the guests')
    _add_targets(sub)
    kernel_options.add_to_load(sub)
    for name, summary in [('kill', "pull a guest's plug"),
                          ('restart', 'boot a guest afresh'),
                          ('migrate', 'move a running guest to a new QEMU, '
                           'and print its pause')]:
        action(name, summary).add_argument('guest', metavar='GUEST')
    action('down', 'end the guests')
    action('doctor', 'check the host, and say how to mend it')
    return parser


def _fill(kind: type[_Filled], given: Mapping[str, Any]) -> _Filled:
    """Make a dataclass from the options that are named as its fields."""
    values: dict[str, Any] = {}
    for name, hint in typing.get_type_hints(kind).items():
        if dataclasses.is_dataclass(hint):
            values[name] = _fill(hint, given)
        elif name in given:
            pairs = typing.get_origin(hint) is dict
            values[name] = dict(given[name]) if pairs else given[name]
    return kind(**values)


def _invocation(args: Namespace) -> Invocation:
    inherited = [(name, os.environ[name]) for name in _INHERITED
                 if name in os.environ]
    given: dict[str, Any] = {**vars(args), 'cwd': Path.cwd()}
    given['env'] = inherited + given.get('env', [])
    kind = ACTIONS.get('exec' if args.action == 'run' else args.action)
    return Invocation(given.get('name'),
                      _fill(Setup, given) if given.get('guests') else None,
                      _fill(kind, given) if kind else None)


def _mistake(args: Namespace) -> str | None:
    given = vars(args)
    if given.get('command') == []:
        return f'{args.action} needs a command after --'
    if given.get('stop_server') and not (args.server or args.pair):
        return '--stop-server needs --server or --pair'
    if 'guests' not in given:
        return None
    if args.guests is None:
        lab = ArgumentParser()
        _add_lab(lab, None)
        if any(given[name] != default for name, default
               in vars(lab.parse_args([])).items()):
            return 'options for a new lab need -n'
        return None
    if args.rxe > args.guests:
        return f'--rxe {args.rxe} is more than the {args.guests} guests'
    if mistake := kernel_options.mistake(args):
        return mistake
    if args.trace and not args.logs:
        return '--trace needs --logs'
    if args.rxe == args.guests and (_fill(Faults, given).properties
                                    or args.pcap):
        return 'faults and --pcap need a guest with the pvrdma device'
    return None


def parse(argv: list[str], version: str) -> Invocation:
    parser = _make_parser(version)
    # argparse would drop a further "--" from the command.
    split = argv.index('--') if '--' in argv else len(argv)
    args = parser.parse_args(kernel_options.join_values(argv[:split]))
    if 'command' in args:
        args.command += argv[split + (not args.command):]
    elif argv[split + 1:]:
        parser.error(f'{args.action} takes no command')
    if mistake := _mistake(args):
        parser.error(mistake)
    return _invocation(args)
