# SPDX-License-Identifier: GPL-2.0-or-later
"""The guest image: a kernel, its modules and an initramfs."""

import fcntl
from dataclasses import dataclass
from pathlib import Path

from .. import host
from ..errors import LabError
from . import initramfs, kernel


@dataclass(frozen=True)
class Image:
    """What a guest boots. All its other files are the host's."""

    kernel: Path
    initramfs: Path
    modules: Path
    """The kernel's folder in /lib/modules, which is named after it."""


def ensure_image(*, update: bool = False) -> Image:
    """Return the cached image, after building whatever it lacks.

    With *update*, move to the newest kernel that apt offers.
    """
    cache = host.cache_dir() / 'guest'
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / 'lock', 'w') as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        current = cache / 'current'
        if update or not current.exists():
            newest = kernel.newest_release()
            kernel.build(newest, cache / newest)
            current.unlink(missing_ok=True)
            current.symlink_to(newest)
        root = current.resolve()
        modules = root / 'lib/modules' / root.name
        archive = kernel.step(
            'making the initramfs',
            root / f'initramfs-{initramfs.fingerprint()}',
            lambda to: to.write_bytes(initramfs.build(modules)))
    return Image(root / 'vmlinux', archive, modules)


def user_image(vmlinuz: Path, modules: Path, scratch: Path) -> Image:
    """Return an image for a user's kernel and its lib/modules/RELEASE."""
    modules = modules.resolve()
    if not vmlinuz.is_file():
        raise LabError(f'no kernel at {vmlinuz}')
    if not ((modules / 'modules.dep').exists()
            and modules.match('lib/modules/*')):
        raise LabError(f'{modules} is not a lib/modules/RELEASE folder: make '
                       'one with `make modules_install INSTALL_MOD_PATH=DIR`')
    archive = scratch / 'initramfs'
    archive.write_bytes(initramfs.build(modules))
    return Image(vmlinuz.absolute(), archive, modules)
