# SPDX-License-Identifier: GPL-2.0-or-later
"""Files between the host and a lab's guests: shared, cached, or left there."""

import contextlib
import glob
import os
import re
import stat
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import LabError
from ..guest import Guest
from ..spec import Share
from .terminal import Terminal

_MAX_SHARES = 8
_GUEST_OWN = ('/dev', '/proc', '/run', '/sys')
# The lab would write a guest's choice of provider into the host's /etc.
_UNSHAREABLE = ('/', '/etc', '/etc/libibverbs.d', *_GUEST_OWN)
_CHANGES = '/run/changes'
"""The upper layer of the root's overlay."""
_NAMED_UNTIL = '/run/changes-named'
_DELETED = ' (deleted)'
_MAPPED_CODE = re.compile(r'^\S+ ..x. \S+ \S+ \d+ +(/.*)$', re.MULTILINE)
_NAMES_SHOWN = 5
_COARSEST_TIMESTAMP = 1.0
# An overlay's entry pins 9p's, and that its inode, so each takes a pass.
# 4 keeps it out of the kernel's log.
_DROP_CACHES = 'for n in 4 3 3 3; do echo $n >/proc/sys/vm/drop_caches; done'


def shares(cwd: Path, others: Sequence[Path]) -> list[Share]:
    """Return the fewest shares that hold these folders."""
    if str(cwd) in _UNSHAREABLE:
        raise LabError('the current directory is shared with the guests, '
                       f'and {cwd} cannot be; change to another')
    folders = {cwd}
    for given in others:
        folder = Path(os.path.realpath(given))
        if not folder.is_dir():
            raise LabError(f'--share: there is no folder {given}')
        if (str(folder) in _UNSHAREABLE
                or Path('/lib/modules').resolve().is_relative_to(folder)):
            raise LabError(f'--share: guests need their own {folder}')
        if folder != given and given.is_relative_to('/tmp') and not any(
                map(given.is_relative_to, {cwd, *others} - {given})):
            raise LabError('--share: guests have their own /tmp, and would '
                           f'not find the link {given}; name {folder}')
        folders.add(folder)
    outermost = [folder for folder in sorted(folders)
                 if folders.isdisjoint(folder.parents)]
    if len(outermost) > _MAX_SHARES:
        raise LabError(f'at most {_MAX_SHARES} folders can be shared, with '
                       'the current one; share a folder above some')
    return [Share(folder, writable=True) for folder in outermost]


def _changed_since(path: str, instant: float) -> bool:
    try:
        return os.lstat(path).st_ctime > instant - _COARSEST_TIMESTAMP
    except OSError:
        return True


def _version(path: str) -> tuple[int, int] | None:
    """Return what tells a readable file from the next one of its name."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISREG(found.st_mode) and os.access(path, os.R_OK):
        return found.st_ino, found.st_ctime_ns
    return None


def _open_files(guest: Guest) -> set[str]:
    """Return the names of its QEMU's files, each as /proc has it."""
    names = set()
    for descriptor in glob.glob(f'/proc/{guest.pid}/fd/*'):
        with contextlib.suppress(OSError):
            names.add(os.readlink(descriptor))
    return names


def _listing(names: Sequence[str]) -> str:
    shown = [name if name.isprintable() else repr(name)
             for name in names[:_NAMES_SHOWN]]
    more = len(names) - len(shown)
    return ', '.join(shown) + (f' and {more} more' if more else '')


class GuestFiles:
    """What one boot of a guest has of the host's files, and beside them."""

    def __init__(self, guest: Guest, launched: float) -> None:
        self._guest = guest
        self._fresh_at = launched
        self._shared = [str(share.path) for share in guest.spec.shares]
        self._copies: dict[str, tuple[int, int]] = {}
        self.lock = threading.Lock()
        """A refresh needs the guest to stay in one QEMU."""
        guest.run(f': >{_NAMED_UNTIL}')

    def refresh(self) -> None:
        """Have the next command find the host's files as they are now."""
        with self.lock:
            now = time.time()
            held = _open_files(self._guest)
            cached = self._guest.qemu.cached_host_paths()
            hidden = {*_GUEST_OWN, '/tmp', *self._shared}
            changed = {path for path in (cached or set()) - hidden
                       if _changed_since(path, self._fresh_at)}
            versions = {name: version for name in self._pinned(held, changed)
                        if (version := _version(name))}
            outdated = [name for name, version in self._copies.items()
                        if version != versions.get(name)]
            for name in outdated:
                self._guest.run(['umount', '--lazy', name], check=False)
                del self._copies[name]
            # Only if the host has changed a file in them, for speed.
            if changed or outdated or cached is None:
                self._guest.run(_DROP_CACHES)
            if changed.isdisjoint({*held, *versions}):  # those stay cached
                self._fresh_at = now
            for name in versions.keys() - self._copies.keys():
                if self._is_stale(name):
                    self._cover(name)
                    self._copies[name] = versions[name]

    def _pinned(self, held: set[str], changed: set[str]) -> set[str]:
        """Return the names whose older files the guest still uses."""
        names = {name.removesuffix(_DELETED) for name in held
                 if name.endswith(_DELETED)}
        # These may have been moved away, or written over.
        if others := set(filter(_version, {*changed, *self._copies} - names)):
            names |= others & self._running_code()
        return names

    def _running_code(self) -> set[str]:
        maps = self._guest.run('cat /proc/[0-9]*/maps', check=False)
        return set(_MAPPED_CODE.findall(maps.stdout))

    def _is_stale(self, name: str) -> bool:
        """Whether a replaced file's name still leads to its old contents."""
        if any(map(Path(name).is_relative_to, self._shared)):
            # Only mappings are cached. One that the guest itself has replaced
            # is listed as deleted.
            return name in self._running_code()
        return not self._guest.run(
            ['test', '-f', name, '-a', '!', '-e', _CHANGES + name],
            check=False).status

    def _cover(self, name: str) -> None:
        """Mount a copy of the new file over the old one."""
        self._guest.run(
            ['sh', '-ec', 'copy=$(mktemp -p /run); cat >$copy; '
             'chmod $1 $copy; mount --bind -o ro $copy "$0"; rm $copy',
             name, f'{os.stat(name).st_mode & 0o777:o}'],
            stdin=Path(name).read_bytes())

    def settle(self, scratch: str) -> str:
        """End a job: list the files that it wrote outside the shares."""
        places = [_CHANGES, *({'/tmp'} - {*self._shared})]
        found = self._guest.run([
            'sh', '-c', 'rm -rf "$0"; sync -f "$@"; '
            f'find {" ".join(places)} -xdev -name __pycache__ -prune -o '
            f'-type f -cnewer {_NAMED_UNTIL} -print0; : >{_NAMED_UNTIL}',
            scratch, *self._shared]).stdout
        return _listing(sorted(name.removeprefix(_CHANGES)
                               for name in found.split('\0')[:-1]))


def name_unshared(written: Mapping[str, str], terminal: Terminal) -> None:
    """*written* has what settle() returned, by the guest's name."""
    for listing in filter(None, dict.fromkeys(written.values())):
        writers = [name for name in written if written[name] == listing]
        terminal.note('not on the host, and lost when the guest ends: '
                      f'{listing} (in {_listing(writers)}); to keep a file, '
                      'write it in the current folder or in a --share')
