# SPDX-License-Identifier: GPL-2.0-or-later
"""Put outside modules into a guest, in place of the kernel's own."""

import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from .commands import Commands
from .errors import CommandError, LabError
from .image.kbuild import Module
from .image.kernel import BOOT_MODULES

_FOLDER = Path('/run/modules')

# It takes the name, the new file, and the parameters. A test that reloads the
# module with modprobe must not get the kernel's own, so that file is covered.
_STAGE = '''set -e
mkdir -p "${2%/*}" /etc/modprobe.d
cat >"$2"
printf 'options %s %s\\n' "$1" "$3" >"/etc/modprobe.d/lab-$1.conf"
own=$(modinfo --filename "$1" 2>/dev/null) || exit 0
if [ "$own" = '(builtin)' ]; then
    echo "$1 is built into the kernel, so no module can replace it" >&2
    exit 1
fi
[ "$own" -ef "$2" ] || mount -n --bind "$2" "$own"
'''


class ModuleInUse(LabError):
    """The module that is to be replaced cannot be removed."""


def _file(module: Module) -> Path:
    return _FOLDER / f'{module.name}.ko'


def _loaded(guest: Commands) -> set[str]:
    return {line.partition(' ')[0]
            for line in guest.read('/proc/modules').splitlines()}


def _parameters(guest: Commands, module: Module) -> str:
    """As modprobe would, count those of the kernel's command line."""
    words = list(module.parameters)
    with contextlib.suppress(ValueError):
        for word in reversed(shlex.split(guest.read('/proc/cmdline'))):
            owner, dot, parameter = word.partition('.')
            if dot and owner.replace('-', '_') == module.name:
                words.insert(0, parameter)
    return ' '.join(word.replace('=', '="', 1) + '"' if ' ' in word else word
                    for word in words)


def _run(guest: Commands, module: Module, command: Sequence[str | Path],
         stdin: bytes = b'') -> None:
    result = guest.run(command, stdin=stdin, cwd='/', check=False, timeout=120)
    if result.status:
        log = ''.join(guest.run(['dmesg']).stdout.splitlines(True)[-8:])
        raise CommandError(f'{guest.name} cannot load {module.file}: '
                           f"{result.output}The end of its kernel's log:\n"
                           f'{log}')


def stage(guest: Commands, modules: Sequence[Module]) -> None:
    """From now on modprobe finds these, and their old selves are gone."""
    loaded = _loaded(guest) if modules else set()
    for module in reversed(modules):
        if module.name in BOOT_MODULES:
            raise LabError(f'the guests boot by way of {module.name}, so '
                           'only a kernel of your own can replace it')
        if module.name in loaded:
            result = guest.run(['rmmod', module.name], check=False)
            if result.status:
                raise ModuleInUse(f'{guest.name}: {result.output.strip()}')
    for module in modules:
        _run(guest, module, ['sh', '-c', _STAGE, 'sh', module.name,
                             _file(module), _parameters(guest, module)],
             module.file.read_bytes())


def insert(guest: Commands, modules: Sequence[Module]) -> None:
    """Load those that the guest's drivers have not brought in already."""
    for module in modules:
        loaded = _loaded(guest)
        if lacking := [name for name in module.depends if name not in loaded]:
            _run(guest, module, ['modprobe', '--all', *lacking])
        if module.name not in loaded:
            _run(guest, module,
                 ['insmod', _file(module), _parameters(guest, module)])
