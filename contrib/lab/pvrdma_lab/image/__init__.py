# SPDX-License-Identifier: GPL-2.0-or-later
"""The guest image: a kernel, its modules and an initramfs."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import host
from ..errors import LabError
from . import initramfs, kernel, needs, tree


@dataclass(frozen=True)
class Image:
    """What a guest boots. All its other files are the host's."""

    kernel: Path
    initramfs: Path
    modules: Path
    """The kernel's folder in /lib/modules, which is named after it."""
    own: bool = False
    """It is the user's, and not Debian's from the cache."""
    tree: Path | None = None
    """Where the user built it."""

    @property
    def symbols(self) -> Path | None:
        """Not the vmlinux among a distribution's headers, which is a stub."""
        built = self.tree and (self.tree / 'System.map').exists()
        return self.tree / 'vmlinux' if self.tree and built else None

    def check(self, modules: Iterable[str]) -> None:
        """Say what the kernel lacks, for a guest that loads these."""
        if self.own:
            configs = [self.kernel.with_name(f'config-{self.modules.name}'),
                       *([self.tree / '.config'] if self.tree else [])]
            config = next((file for file in configs if file.exists()), None)
            needs.check(self.modules, config, [*kernel.BOOT_MODULES, *modules])

    def headers(self) -> Path:
        """Return the folder that outside modules are built against."""
        if self.tree:
            return self.tree
        if self.own:
            raise LabError(f'to build a module for {self.kernel}, '
                           f'{self.modules}/build must lead to its headers; '
                           'or give the build tree as the kernel')
        with _locked_cache() as cache:
            return kernel.headers(self.modules.name, cache)


@contextlib.contextmanager
def _locked_cache() -> Iterator[Path]:
    cache = host.cache_dir() / 'guest'
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / 'lock', 'w') as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield cache


def ensure_image(*, update: bool = False) -> Image:
    """Return the cached image, after building whatever it lacks.

    With *update*, move to the newest kernel that apt offers.
    """
    with _locked_cache() as cache:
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
    if (release := tree.release_of(vmlinuz)) not in (None, modules.name):
        raise LabError(f'{vmlinuz} is Linux {release}, but the modules are '
                       f'those of {modules.name}')
    build = modules / 'build'
    return _with_initramfs(Image(
        vmlinuz.absolute(), scratch / 'initramfs', modules, own=True,
        tree=build.resolve() if (build / '.config').is_file() else None))


def tree_image(folder: Path, scratch: Path) -> Image:
    """Return an image of what a build tree holds now."""
    if not folder.exists():
        raise LabError(f'no kernel at {folder}')
    into = scratch / tree.fingerprint(folder)
    image = Image(into / 'bzImage', into / 'initramfs',
                  into / 'lib/modules' / tree.release(folder), own=True,
                  tree=folder.resolve())
    if image.initramfs.exists():
        return image
    shutil.rmtree(into, ignore_errors=True)
    tree.install(folder, into)
    return _with_initramfs(image)


def _with_initramfs(image: Image) -> Image:
    # If the boot's modules are lacking, check() names them with all others.
    if needs.modules_in(image.modules).issuperset(kernel.BOOT_MODULES):
        image.initramfs.write_bytes(initramfs.build(image.modules))
    return image
