# SPDX-License-Identifier: GPL-2.0-or-later
"""The pvrdma-lab command."""

import signal
import sys

from ..errors import LabError
from . import control, doctor, options
from .lab import Lab
from .requests import Invocation, Request, Setup, Shell
from .terminal import Status, Terminal, raw_input_mode


def _exit_on_signal(number: int, _: object) -> None:
    sys.exit(128 + number)


def _in_new_lab(name: str | None, setup: Setup, request: Request,
                terminal: Terminal) -> int:
    with control.listen(name) as listener, Lab(setup, terminal) as lab:
        if listener:
            control.serve(listener, lab)
        if not isinstance(request, Shell):
            lab.kernel.await_debugger(terminal)
        with raw_input_mode(isinstance(request, Shell)):
            status = lab.perform(request, terminal)
        lab.finish(status, terminal)
    return status


def _dispatch(asked: Invocation, terminal: Terminal) -> int:
    name = asked.name or options.DEFAULT_NAME
    if asked.setup and asked.request:
        return _in_new_lab(asked.name, asked.setup, asked.request, terminal)
    if asked.setup:
        return control.start_lasting_lab(name, asked.setup, terminal)
    if asked.request:
        with raw_input_mode(isinstance(asked.request, Shell)):
            return control.ask(name, asked.request)
    return doctor.examine(terminal)


def main(version: str) -> int:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, _exit_on_signal)
    terminal = Terminal(0, 1, 2)
    try:
        return _dispatch(options.parse(sys.argv[1:], version), terminal)
    except (LabError, OSError) as error:
        terminal.note(str(error))
        return Status.LAB_FAILED
