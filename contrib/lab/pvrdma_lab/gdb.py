# SPDX-License-Identifier: GPL-2.0-or-later
"""Let gdb debug a guest's kernel, by a script that connects and finds symbols.

Whoever reaches QEMU's stub can do all that its user can. So it listens on no
port, but on a Unix socket in the cluster's private folder.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import host
from .guest import Guest
from .image import Image, needs
from .qemu import option

KERNEL_ARGS = ('nokaslr',)
_CHARDEV = 'gdb'
# What is in .init sections is freed after loading, and its memory used again.
_SECTION = re.compile(r'^/sys/module/(\w+)/sections/(?!\.init)'
                      r'(\.(?:\w+\.)?(?:text|data|rodata|bss)[\w.]*):(0x\w+)$',
                      re.MULTILINE)
_FUNCTION = re.compile(r'^(\w+) [tTW] (?!__pfx_)(\w[\w.]*)(?:\t\[(\w+)\])?$',
                       re.MULTILINE)


def qemu_args(folder: Path) -> list[str]:
    """*folder* is the guest's."""
    return ['-chardev', option('socket', {
        'id': _CHARDEV, 'path': folder / 'gdb.socket', 'server': True,
        'wait': False}), '-gdb', f'chardev:{_CHARDEV}']


def attached(guest: Guest) -> bool:
    return any(chardev['label'] == _CHARDEV
               and not chardev['filename'].startswith('disconnected:')
               for chardev in guest.qmp('query-chardev'))


def _quoted(path: Path) -> str:
    return '"%s"' % re.sub(r'["\\]', r'\\\g<0>', str(path))


def _add_symbols(file: Path, sections: Mapping[str, str]) -> str:
    return ' '.join(['add-symbol-file', _quoted(file), *(
        f'-s {name} {address}' for name, address in sections.items())])


def _function_names(guest: Guest, skipped: Mapping[str, Path]) -> str:
    """Make symbols from kallsyms, for a kernel that comes without any."""
    # Guest.read() would pass on its megabytes a page at a time.
    table = guest.run('dd if=/proc/kallsyms bs=1M iflag=fullblock').stdout
    owners: dict[str, list[tuple[int, str]]] = defaultdict(list)
    uses: Counter[str] = Counter()
    for address, name, owner in _FUNCTION.findall(table):
        if owner not in skipped:
            # Static functions share names, and the assembler takes each once.
            label = f'{name}.{uses[name]}.again' if uses[name] else name
            uses[name] += 1
            owners[owner].append((int(address, 16), label))
    lines, sections = [], {}
    for owner, functions in owners.items():
        start = min(functions)[0]
        sections[f'.code.{owner}'] = hex(start)
        lines += [f'.section .code.{owner},"ax",@nobits',
                  *(f'.org {address - start}; "{label}":'
                    for address, label in sorted(functions)), '.skip 1']
    file = guest.folder / 'kallsyms.o'
    host.run(['as', '-o', file], stdin='\n'.join([*lines, '']))
    return _add_symbols(file, sections)


def _symbols(guest: Guest) -> Iterator[str]:
    image = guest.site.image
    files = {needs.module_name(file): file
             for file in image.modules.rglob('*.ko') if image.symbols}
    files |= {module.name: module.file for module in guest.spec.own_modules}
    if not image.symbols:
        yield _function_names(guest, files)
    loaded: dict[str, dict[str, str]] = defaultdict(dict)
    for name, section, address in _SECTION.findall(guest.run(
            'grep -rs . /sys/module/*/sections', check=False).stdout):
        loaded[name][section] = address
    for name, sections in loaded.items():
        if name in files:
            yield _add_symbols(files[name], sections)


def write_script(folder: Path, image: Image,
                 booted: Guest | None = None) -> Path:
    """Before the boot, only a kernel's own symbols can be known."""
    lines = ['set confirm off']
    if image.symbols:
        lines += [f'file {_quoted(image.symbols)}']
    if booted:
        lines += _symbols(booted)
    lines += ['set confirm on', f'target remote {folder}/gdb.socket', '']
    folder.mkdir(exist_ok=True)
    (folder / 'gdbinit').write_bytes(os.fsencode('\n'.join(lines)))
    return folder / 'gdbinit'
