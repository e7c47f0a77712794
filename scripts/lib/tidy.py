# SPDX-License-Identifier: GPL-2.0-or-later
"""Run clang-tidy on one file, with the flags of the build that it is in."""

import argparse
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def preprocessor_flags(build: Path, source: str) -> list[str] | None:
    """Return how *build* preprocesses the file whose path ends so."""
    for entry in json.loads((build / 'compile_commands.json').read_text()):
        if str((build / entry['file']).resolve()).endswith(f'/{source}'):
            words = iter(shlex.split(entry['command']))
            flags = []
            for word in words:
                if word in ('-iquote', '-isystem', '-include'):
                    flags += [word, next(words)]
                elif word.startswith(('-I', '-D', '-U', '-std=', '-isystem',
                                      '-iquote', '-fms-extensions')):
                    flags.append(word)
            return flags
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('project', type=Path, help='our build folder')
    parser.add_argument('qemu', type=Path, help="QEMU's build folder")
    parser.add_argument('source', help='from the top of the checkout')
    args = parser.parse_args()
    source = ROOT / args.source

    build = args.project
    flags = preprocessor_flags(build, args.source)
    if flags is None and '"qemu/osdep.h"' in source.read_text():
        build = args.qemu
        # Our headers come from the checkout, not from their grafted copies.
        flags = ['-iquote', f'{ROOT}/include', '-iquote', f'{ROOT}/tests/unit',
                 f'-I{build}/../src/tests/qtest',
                 *(preprocessor_flags(build, args.source) or
                   preprocessor_flags(build, 'hw/net/vmxnet3.c') or [])]
    elif flags is None:
        # The lab and the guest tests compile some programs by themselves.
        flags = ['-std=gnu11', '-D_GNU_SOURCE=', f'-I{ROOT}/include',
                 *subprocess.check_output(['pkgconf', '--cflags', 'glib-2.0',
                                           'ompi-c'], text=True).split()]

    ours = rf'^({re.escape(str(ROOT))}|\.\./\.\.)/(hw|include|contrib|tests)/'
    done = subprocess.run(
        ['clang-tidy', '--quiet', f'--header-filter={ours}', source, '--',
         '-Wno-unknown-attributes', '-Wno-macro-redefined', *flags],
        cwd=build, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    print(re.sub(r'(?m)^\d+ warnings? generated\.\n', '', done.stdout), end='')
    return 1 if done.returncode else 0


if __name__ == '__main__':
    sys.exit(main())
