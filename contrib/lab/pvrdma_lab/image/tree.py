# SPDX-License-Identifier: GPL-2.0-or-later
"""Take the kernel and its modules from a tree that Kbuild has built in."""

import hashlib
import os
import shutil
import struct
from pathlib import Path

from .. import host
from ..errors import LabError
from . import needs

_BZIMAGE = 'arch/x86/boot/bzImage'


def release_of(kernel: Path) -> str | None:
    """Return a bzImage's `uname -r`, by Linux's x86 boot protocol."""
    with open(kernel, 'rb') as file:
        setup = file.read(1 << 16)
    if setup[0x202:0x206] != b'HdrS' or len(setup) < 0x210:
        return None
    start = 0x200 + struct.unpack_from('<H', setup, 0x20e)[0]
    return setup[start:].partition(b' ')[0].decode(errors='replace')


def _built(tree: Path, name: str | Path) -> Path:
    if not (tree / name).is_file():
        raise LabError(f'{tree} has no {name}: run `make` there')
    return tree / name


def _module_files(tree: Path) -> list[Path]:
    if 'MODULES' not in needs.read_config(tree / '.config'):
        return []
    # Before Linux 6.2, the list named the .ko files themselves.
    return [Path(name).with_suffix('.ko')
            for name in _built(tree, 'modules.order').read_text().split()]


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def fingerprint(tree: Path) -> str:
    """Return a name that changes with each build."""
    if not (tree / '.config').is_file():
        raise LabError(f'{tree} has no .config, so it is no build tree of '
                       'Linux; after `make O=DIR`, name that DIR')
    if not (tree / _BZIMAGE).exists():
        # Better now than after the build.
        needs.check_config(tree / '.config', needs.FOR_MODULE)
    files = [_built(tree, name).stat()
             for name in (Path(_BZIMAGE), *_module_files(tree))]
    return hashlib.sha256(repr([(file.st_mtime_ns, file.st_size)
                                for file in files]).encode()).hexdigest()[:12]


def release(tree: Path) -> str:
    name = _built(tree, 'include/config/kernel.release').read_text().strip()
    if release_of(tree / _BZIMAGE) != name:
        raise LabError(f'{tree / _BZIMAGE} is not the Linux {name} of its '
                       'tree: run `make` there')
    return name


def install(tree: Path, into: Path) -> None:
    """Put bzImage and lib/modules/RELEASE under *into*.

    So a later `make` does not mix two builds in a guest that runs. It is far
    quicker than `make modules_install`, which signs and compresses.
    """
    modules = into / 'lib/modules' / release(tree)
    modules.mkdir(parents=True)
    shutil.copyfile(tree / _BZIMAGE, into / 'bzImage')
    files = _module_files(tree)
    for file in files:
        _link_or_copy(tree / file, modules / 'kernel' / file)
    (modules / 'modules.order').write_text(
        ''.join(f'kernel/{file}\n' for file in files))
    for name in 'modules.builtin', 'modules.builtin.modinfo':
        shutil.copyfile(_built(tree, name), modules / name)
    host.run(['depmod', '--basedir', into, modules.name])
