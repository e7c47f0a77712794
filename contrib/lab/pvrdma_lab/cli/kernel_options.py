# SPDX-License-Identifier: GPL-2.0-or-later
"""The part of the command line that is about the kernel, and about QEMU."""

import os
import re
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

# x86 takes 2,048, and cuts off the rest. The lab's own words need some.
_LONGEST_APPEND = 1700
_QEMU_ARG = '--qemu-arg'


def full_path(text: str) -> Path:
    return Path(os.path.abspath(text))


def _parameter(text: str) -> str:
    if not re.fullmatch(r'[\w-]+(=[^"\\\n]*)?', text):
        raise ArgumentTypeError(f'"{text}" is not NAME or NAME=VALUE, with '
                                'no " or \\ in the value')
    return text


def _qemu_words(text: str) -> list[str]:
    """No option has a space in its name, so such a text is several words."""
    try:
        return shlex.split(text) if text.startswith('-') else [text]
    except ValueError as error:
        raise ArgumentTypeError(f'{text}: {error}') from None


def add_to_lab(parser: ArgumentParser) -> None:
    add = parser.add_argument_group('the kernel, and QEMU').add_argument
    add('--kernel', type=full_path, metavar='PATH',
        help='boot this build tree, or this image with --modules')
    add('--modules', type=full_path, metavar='DIR',
        help="that image's lib/modules/RELEASE folder")
    add('--load', type=full_path, action='append', default=[], metavar='PATH',
        help="build a folder's modules, or one DIR/NAME.ko, and load them")
    add('--append', action='append', default=[], metavar='WORDS',
        help="add to the kernel's command line")
    add(_QEMU_ARG, type=_qemu_words, action='extend', default=[],
        dest='qemu_args', metavar="'-OPTION VALUE'",
        help="add to QEMU's command line")
    add('--gdb', action='store_true',
        help='let gdb debug the kernels, through a private socket')


def add_to_load(parser: ArgumentParser) -> None:
    parser.add_argument('source', type=full_path, metavar='PATH',
                        help='a folder of modules, or one DIR/NAME.ko')
    parser.add_argument('parameters', type=_parameter, nargs='*',
                        metavar='NAME=VALUE', help="the modules' parameters")


def join_values(argv: Sequence[str]) -> list[str]:
    """argparse would take QEMU's options for ours."""
    joined: list[str] = []
    for word in argv:
        if joined[-1:] == [_QEMU_ARG]:
            word = f'{joined.pop()}={word}'
        joined.append(word)
    return joined


def mistake(args: Namespace) -> str | None:
    if args.modules and (not args.kernel or args.kernel.is_dir()):
        return ('--modules goes with an image as --kernel; to build and load '
                'a module, use --load')
    if args.kernel and args.kernel.is_file() and not args.modules:
        return ('an image as --kernel needs --modules; or name the build '
                'tree')
    if len(os.fsencode(' '.join(args.append))) > _LONGEST_APPEND:
        return f'--append takes at most {_LONGEST_APPEND} bytes'
    return None
