# SPDX-License-Identifier: GPL-2.0-or-later
"""The pvrdma-lab command."""

import os
import signal
import sys
from argparse import Namespace

from ..errors import LabError
from . import control, doctor, options
from .lab import Lab
from .terminal import Status, Terminal, raw_input_mode


def _exit_on_signal(number: int, _: object) -> None:
    sys.exit(128 + number)


def _in_new_lab(args: Namespace, terminal: Terminal) -> int:
    with control.listen(args.name) as listener, Lab(args, terminal) as lab:
        if listener:
            control.serve(listener, lab)
        with raw_input_mode(args.action == 'shell'):
            status = lab.perform(args, terminal)
        lab.finish(status, terminal)
    return status


def _in_lasting_lab(args: Namespace) -> int:
    with raw_input_mode(args.action == 'shell'):
        return control.request(args)


def _dispatch(args: Namespace, terminal: Terminal) -> int:
    if args.action == 'doctor':
        return doctor.examine(terminal)
    if args.action == 'up':
        return control.start_lasting_lab(args, terminal)
    if args.action == 'run' or getattr(args, 'guests', None):
        return _in_new_lab(args, terminal)
    return _in_lasting_lab(args)


def main(version: str) -> int:
    args = options.parse(sys.argv[1:], version)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, _exit_on_signal)
    terminal = Terminal(0, 1, 2)
    try:
        args.cwd = os.getcwd()
        return _dispatch(args, terminal)
    except (LabError, OSError) as error:
        terminal.note(str(error))
        return Status.LAB_FAILED
