# SPDX-License-Identifier: GPL-2.0-or-later
"""Make the guest's kernel and modules from Debian's packages.

Nothing is installed. Each step makes one folder or file, which appears under
its final name only when it is whole, so an interrupted build resumes.
"""

import lzma
import os
import re
import shutil
import struct
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .. import host
from ..errors import CommandError, LabError
from . import kbuild

SERIES = '6.12'
_DRIVER = 'drivers/infiniband/hw/vmw_pvrdma'

BOOT_MODULES = ('virtio_pci', 'virtio_console', '9pnet_virtio', '9p',
                'overlay')

# An emulated CPU is slow to decompress a module and to check its signature
# and BTF, so the usual ones are stored without. All others load as they are.
_USUAL_MODULES = BOOT_MODULES + (
    'vmxnet3', 'vmw_pvrdma', 'virtio_net', 'virtio_blk', 'rdma_rxe',
    'crc32_generic', 'rdma_ucm', 'ib_umad', 'configfs', 'loop', 'brd',
    'nvme_rdma', 'nvmet_rdma', 'nfsd', 'nfsv3', 'nfsv4', 'rpcrdma', 'ext4')


def step(title: str, target: Path, make: Callable[[Path], object]) -> Path:
    """Unless *target* exists, have *make* write it under a passing name."""
    if not target.exists():
        print(f'guest image: {title} ...', end='', file=sys.stderr, flush=True)
        started = time.monotonic()
        partial = target.with_name(target.name + '.partial')
        shutil.rmtree(partial, ignore_errors=True)
        try:
            make(partial)
        finally:
            print(f' {time.monotonic() - started:.0f} s', file=sys.stderr)
        partial.rename(target)
    return target


def newest_release() -> str:
    """Return the `uname -r` of the kernel that apt offers."""
    # The series is an extra one in Debian 12, and the usual one in 13.
    try:
        offers = host.run(['apt-cache', 'show', f'linux-image-{SERIES}-amd64',
                           'linux-image-amd64'])
    except LabError:
        offers = ''
    found = re.search(rf'^Depends: linux-image-({re.escape(SERIES)}\.\S+)',
                      offers, re.MULTILINE)
    if not found:
        raise LabError(f'apt offers no Linux {SERIES}: run apt-get update. '
                       'Debian 13 has it, and so has the security archive of '
                       'Debian 12. On another system, use the container: see '
                       'docs/installing.md')
    return found[1]


def module_files(modules: Path, names: Iterable[str]) -> list[Path]:
    """Return the files of these modules, each after those that it needs."""
    plan = host.run(['modprobe', '--config', os.devnull,
                     '--dirname', modules.parents[2],
                     '--set-version', modules.name, '--show-depends', '--all',
                     *names])
    files = re.findall(r'^insmod (.*\.ko(?:\.\w+)?)', plan, re.MULTILINE)
    return [Path(file) for file in dict.fromkeys(files)]


def fetch(packages: Sequence[str], into: Path) -> None:
    """Download packages, and unpack them."""
    into.mkdir()
    try:
        host.run(['apt-get', 'download', *packages], cwd=into)
    except CommandError as error:
        raise LabError(
            f'{error}If a file was not found, run apt-get update and try '
            'again. To move on from a kernel that has left the archive, '
            f'delete {host.cache_dir()}/guest/current.') from None
    for package in list(into.glob('*.deb')):
        host.run(['dpkg-deb', '--extract', package, into])
        package.unlink()


def headers(release: str, cache: Path) -> Path:
    """Return the folder for `make -C`, to build modules for this kernel."""
    abi = release.removesuffix('-amd64')
    folder = Path(f'usr/src/linux-headers-{release}')
    common = f'linux-headers-{abi}-common'

    def prepare(into: Path) -> None:
        fetch([folder.name, common, f'linux-kbuild-{abi}'], into)
        # Debian's names the folder that it would have been installed to.
        (into / folder / 'Makefile').write_text(
            f'include ../{common}/Makefile\n')

    return step(f'downloading the headers of Linux {release} (17 MB)',
                cache / f'{release}.headers', prepare) / folder


def _build_driver(tree: Path, against: Path, into: Path) -> None:
    into.mkdir()
    source = f'linux-source-{SERIES}'
    host.run(['tar', '--extract', '--use-compress-program=xz -T0',
              '--file', tree / f'usr/src/{source}.tar.xz',
              f'--strip-components={_DRIVER.count("/") + 2}',
              f'{source}/{_DRIVER}'], cwd=into)
    kbuild.make(against, into, 'CONFIG_INFINIBAND_VMWARE_PVRDMA=m', 'modules')


def _decompress_kernel(bzimage: Path, vmlinux: Path) -> None:
    """Take out the ELF file, which QEMU boots without the decompressor."""
    image = bzimage.read_bytes()
    # The fields are those of Linux's x86 boot protocol.
    setup_sectors = image[0x1f1]
    offset, length = struct.unpack_from('<II', image, 0x248)
    start = (setup_sectors + 1) * 512 + offset
    packed = vmlinux.with_suffix('.zst')
    packed.write_bytes(image[start:start + length - 4])  # less its size word
    host.run(['zstd', '--decompress', '--rm', packed])


def _assemble(tree: Path, driver: Path, release: str, into: Path) -> None:
    modules = into / 'lib/modules' / release
    # Debian 13 has them under usr.
    unpacked, = tree.glob(f'**/lib/modules/{release}/kernel')
    shutil.copytree(unpacked.parent, modules, symlinks=True,
                    copy_function=os.link,
                    ignore=shutil.ignore_patterns('build', 'source'))
    (modules / 'extra').mkdir()
    host.run(['objcopy', '--strip-debug', driver / 'vmw_pvrdma.ko',
              modules / 'extra/vmw_pvrdma.ko'])
    host.run(['depmod', '--basedir', into, release])
    for packed in module_files(modules, _USUAL_MODULES):
        if packed.suffix == '.xz':
            plain = packed.with_suffix('')
            plain.write_bytes(lzma.decompress(packed.read_bytes()))
            host.run(['objcopy', '--remove-section=.BTF', plain])
            packed.unlink()
    host.run(['depmod', '--basedir', into, release])
    _decompress_kernel(tree / f'boot/vmlinuz-{release}', into / 'vmlinux')


def build(release: str, target: Path) -> None:
    """Make *target*, with vmlinux and lib/modules in it."""
    work = target.with_name(target.name + '.work')
    if not target.exists():
        work.mkdir(exist_ok=True)
        tree = step(f'downloading Linux {release} (260 MB)', work / 'tree',
                    lambda to: fetch([f'linux-image-{release}',
                                      f'linux-source-{SERIES}'], to))
        against = headers(release, target.parent)
        driver = step('building vmw_pvrdma', work / 'driver',
                      lambda to: _build_driver(tree, against, to))
        step('indexing the modules', target,
             lambda to: _assemble(tree, driver, release, to))
    shutil.rmtree(work, ignore_errors=True)
