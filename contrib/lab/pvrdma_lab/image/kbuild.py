# SPDX-License-Identifier: GPL-2.0-or-later
"""Build modules outside a kernel's tree."""

import fcntl
import graphlib
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import host
from ..errors import CommandError, LabError
from . import needs


@dataclass(frozen=True)
class Module:
    """A module that was built for the guests' kernel, but is no part of it."""

    name: str
    file: Path
    depends: Sequence[str]
    source: Path
    """The folder or file that it was asked for by."""
    parameters: Sequence[str] = ()
    """Each is NAME or NAME=VALUE."""


def make(tree: Path, folder: Path, *words: str) -> str:
    """Return the compiler's warnings."""
    clang = 'CC_IS_CLANG' in needs.read_config(tree / '.config')
    try:
        return host.run([
            'sh', '-c', 'exec make "$@" 2>&1', 'make', '--silent',
            f'-j{os.cpu_count() or 1}', '-C', tree, f'M={folder}',
            # BTF would need pahole, and the kernel's own.
            'CONFIG_DEBUG_INFO_BTF_MODULES=', *['LLVM=1'] * clang, *words])
    except CommandError as error:
        output = str(error).partition('\n')[2]
        raise CommandError(f'make failed in {folder}:\n{output}') from None


def is_source(path: Path) -> bool:
    """Whether this folder or .ko is to be built, and not just loaded."""
    if path.suffix == '.ko' and not path.is_dir():
        if _lists_objects(path.parent):
            return True
        if not path.is_file():
            raise LabError(f'there is no {path}, nor a Kbuild or Makefile '
                           'beside it that could make it')
        return False
    if not path.is_dir():
        raise LabError(f'{path} is neither a folder nor a .ko file')
    if not _lists_objects(path):
        raise LabError(f'{path} has no Kbuild or Makefile with a line such as '
                       '"obj-m += name.o"')
    return True


def _lists_objects(folder: Path) -> bool:
    return any(file.is_file() and b'obj-' in file.read_bytes()
               for file in (folder / 'Kbuild', folder / 'Makefile'))


def _plain_name(folder: Path) -> Path:
    """Kbuild hands paths to make and the shell unquoted."""
    if re.fullmatch(r'[\w/.+-]+', str(folder), re.ASCII):
        return folder
    link = (host.cache_dir() / 'module-folders'
            / hashlib.sha256(bytes(folder)).hexdigest()[:12])
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)
    return link


def build(tree: Path, source: Path) -> tuple[list[Path], str]:
    """Make a folder's modules, or one .ko; return the files and warnings."""
    whole = source.is_dir()
    folder = source if whole else source.parent
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        plain = _plain_name(folder)
        warnings = make(tree, plain, 'modules' if whole else source.name)
        # Since Linux 6.13, the list's names start from the folder.
        files = [(folder / name).with_suffix('.ko') for name in (
            (folder / 'modules.order').read_text().split() if whole
            else [source.name])]
    except CommandError as error:
        raise CommandError(
            str(error).replace(str(plain), str(folder))) from None
    finally:
        os.close(lock)
    if not files:
        raise LabError(f'{folder} makes no module for this kernel: it needs '
                       'an obj-m, or an option that the kernel has set to "m"')
    return files, warnings.replace(str(plain), str(folder))


def describe(files: Sequence[Path], source: Path,
             parameters: Sequence[str]) -> list[Module]:
    """Return the modules, each after those that it needs."""
    modules: dict[str, Module] = {}
    for file in files:
        try:
            fields = dict(re.findall(r'(?m)^(name|depends): *(.*)',
                                     host.run(['modinfo', file])))
            name, depends = fields['name'], fields['depends']
        except (CommandError, KeyError):
            raise LabError(f'{file} is no kernel module') from None
        modules[name] = Module(
            name, file, re.findall(r'\w+', depends.replace('-', '_')), source,
            parameters)
    order = graphlib.TopologicalSorter(
        {name: module.depends for name, module in modules.items()})
    return [modules[name] for name in order.static_order() if name in modules]
