# SPDX-License-Identifier: GPL-2.0-or-later
"""Build initramfs archives: our init, and a root that needs no 9p."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

from .. import host
from ..errors import CommandError, LabError
from . import kernel

SOURCES = Path(__file__).parent / 'init'
_CONSOLE = os.makedev(5, 1)
_DECOMPRESSORS = {'.xz': 'xz', '.zst': 'zstd', '.gz': 'gzip'}

_BASE_PROGRAMS = ('/bin/sh', 'cat', 'dmesg', 'grep', 'ip', 'kill', 'ln',
                  'ls', 'mkdir', '/sbin/modprobe', 'mount', 'rdma', 'rm',
                  'rmmod', 'sha256sum', 'sleep', 'ibv_devinfo', 'ping',
                  'insmod', 'modinfo')
_BASE_FILES = ('etc/ld.so.cache', 'etc/passwd', 'etc/group', 'etc/protocols',
               'etc/libibverbs.d/vmw_pvrdma.driver',
               'etc/libibverbs.d/rxe.driver',
               'usr/lib/*/libibverbs/libvmw_pvrdma-*.so',
               'usr/lib/*/libibverbs/librxe-*.so',
               'usr/lib/*/libgcc_s.so.1')  # pthread_exit() loads it


def fingerprint() -> str:
    """Return a name that changes whenever the initramfs would."""
    digest = hashlib.sha256()
    for source in [Path(__file__), *sorted(SOURCES.glob('*.[ch]'))]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


class _Archive:
    """A cpio archive in the "newc" format."""

    def __init__(self) -> None:
        self._members: dict[Path, bytes] = {}

    def add(self, path: str | Path, mode: int, data: bytes = b'',
            device: int = 0) -> None:
        name = os.fsencode(path).lstrip(b'/') + b'\0'
        fields = [0, mode, 0, 0, 1, 0, len(data), 0, 0,
                  os.major(device), os.minor(device), len(name), 0]
        head = b'070701' + b''.join(b'%08x' % field for field in fields) + name
        self._members[Path(path)] = b''.join(
            part + bytes(-len(part) % 4) for part in (head, data))

    def add_folders(self, path: Path) -> None:
        for folder in [*reversed(path.parents), path][1:]:
            self.add(folder, stat.S_IFDIR | 0o755)

    def mirror(self, path: Path) -> None:
        """Add a host file, with every folder and link on the way to it."""
        if path != path.parent:
            self.mirror(path.parent)
        path = Path(os.path.normpath(path.parent.resolve() / path.name))
        if path in self._members or path == path.parent:
            return
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            self.add(path, mode, os.fsencode(path.readlink()))
            self.mirror(path.parent / path.readlink())
        else:
            self.add(path, mode, path.read_bytes() if path.is_file() else b'')

    def finish(self) -> bytes:
        self.add('TRAILER!!!', 0)
        return b''.join(self._members.values())


def _plain_module(module: Path, scratch: Path) -> bytes:
    if tool := _DECOMPRESSORS.get(module.suffix):
        packed = Path(shutil.copy(module, scratch))
        host.run([tool, '--decompress', packed])
        module = packed.with_suffix('')
    return module.read_bytes()


def build(modules: Path) -> bytes:
    """Return an archive with our init, and the modules that reach the root."""
    archive = _Archive()
    archive.add_folders(Path('/dev'))
    archive.add('/dev/console', stat.S_IFCHR | 0o600, device=_CONSOLE)
    archive.add_folders(Path('/modules'))
    with tempfile.TemporaryDirectory() as scratch:
        init = Path(scratch, 'init')
        host.run(['gcc', '-static', '-s', '-O2', '-Wall', '-D_GNU_SOURCE',
                  '-o', init, *sorted(SOURCES.glob('*.c'))])
        archive.add('/init', stat.S_IFREG | 0o755, init.read_bytes())
        for order, module in enumerate(
                kernel.module_files(modules, kernel.BOOT_MODULES)):
            name = module.name.partition('.')[0]
            archive.add(f'/modules/{order:02}-{name}.ko', stat.S_IFREG | 0o644,
                        _plain_module(module, Path(scratch)))
    return archive.finish()


def _libraries(file: Path) -> list[Path]:
    if not (os.access(file, os.X_OK) or '.so' in file.name):
        return []
    try:
        listing = host.run(['ldd', file])
    except CommandError:
        return []  # a script, or a static program
    return [Path(name) for name in re.findall(r'(/\S+) \(0x', listing)]


def _locate(program: str | Path, search_path: str) -> Path:
    found = shutil.which(program, path=search_path)
    if not found:
        raise LabError(f'the host has no program {program}')
    return Path(found).absolute()


def build_root(programs: Iterable[str | Path], search_path: str,
               files: Iterable[Path], modules: Path,
               module_names: Iterable[str]) -> bytes:
    """Return an archive of host programs, their libraries, and modules."""
    wanted = [_locate(program, search_path)
              for program in (*_BASE_PROGRAMS, *programs)]
    for pattern in _BASE_FILES:
        wanted += Path('/').glob(pattern)
    for file in map(Path, files):
        wanted += [file, *file.rglob('*')]

    archive = _Archive()
    for file in wanted:
        for needed in [file, *(_libraries(file) if file.is_file() else [])]:
            archive.mirror(needed)
    inside = Path('/lib').resolve() / 'modules' / modules.name
    for file in [*modules.glob('modules.*.bin'), modules / 'modules.softdep',
                 *kernel.module_files(modules, module_names)]:
        target = inside / file.relative_to(modules)
        archive.add_folders(target.parent)
        archive.add(target, stat.S_IFREG | 0o644, file.read_bytes())
    archive.add('/tmp', stat.S_IFDIR | 0o1777)
    return archive.finish()
