# SPDX-License-Identifier: GPL-2.0-or-later
"""Build vmw_pvrdma, unmodified, from Debian's linux-source packages.

DKMS compiles, signs and installs it, and removes it with its kernel.  It does
not start the build: its hook can run before the source is there, and a failure
in that hook leaves the kernel unconfigured, with no initramfs.
"""

import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

from . import kernel as kernels
from .kernel import DRIVER, LOGS, Kernel
from .system import Problem, attempt, devices, installed_versions, read, run

# The version of this DKMS module is that of the source's package.
_NAME = 'pvrdma-guest'
_SOURCES = Path('/usr/src')
_DKMS = Path('/var/lib/dkms', _NAME)
_FOLDER = f'drivers/infiniband/hw/{DRIVER}'
_DKMS_CONF = f'''\
PACKAGE_NAME={_NAME}
PACKAGE_VERSION=%s
BUILT_MODULE_NAME[0]={DRIVER}
DEST_MODULE_LOCATION[0]=/updates
MAKE[0]="make -C $kernel_source_dir M=$dkms_tree/$module/$module_version/build"
MAKE[0]+=" CONFIG_INFINIBAND_VMWARE_PVRDMA=m"
'''


def _say(text: object) -> None:
    print(f'pvrdma-guest: {text}', file=sys.stderr)


def _older(version: str, than: str) -> bool:
    return not attempt('dpkg', '--compare-versions', version, 'lt',
                       than).returncode


def _builds() -> dict[Kernel, str]:
    """Return the version of the source of each driver that we installed."""
    # `dkms status` reads these links too, but would slow each boot.
    targets = (link.readlink().parts for link in _DKMS.glob('kernel-*'))
    return {Kernel(release): version for version, release, _ in targets}


def _extract(kernel: Kernel, version: str) -> None:
    target = _SOURCES / f'{_NAME}-{version}'
    if target.exists():
        return
    with tempfile.TemporaryDirectory(prefix=f'.{_NAME}-', dir=_SOURCES) as top:
        run('tar', '--extract', '--use-compress-program=xz -T0',
            '--no-same-owner', '--file', kernel.source_archive,
            '--directory', top, '--occurrence',
            f'{kernel.source_package}/{_FOLDER}')
        folder = Path(top, kernel.source_package, _FOLDER)
        (folder / 'dkms.conf').write_text(_DKMS_CONF % version)
        folder.rename(target)


def _build(kernel: Kernel, version: str, replaces: str | None) -> None:
    def dkms(action: str, version: str) -> None:
        run('dkms', action, f'{_NAME}/{version}', '-k', kernel.release)

    _say(f'building {DRIVER} for {kernel}, from {kernel.source_package} '
         f'{version}')
    try:
        _extract(kernel, version)
        # The driver that works stays until its successor has compiled.
        dkms('build', version)
        if replaces:
            dkms('remove', replaces)
        dkms('install', version)
    except (Problem, OSError) as error:
        make_log = read(_DKMS / version / 'build/make.log')
        LOGS.mkdir(exist_ok=True)
        kernel.failure_log.write_text(f'{error}\n{make_log}\n')
        raise kernel.failed_build() from None
    kernel.failure_log.unlink(missing_ok=True)


def _update(kernel: Kernel, built_from: str | None) -> None:
    image = f'linux-image-{kernel.release}'
    versions = installed_versions(kernel.source_package, image)
    source = versions.get(kernel.source_package)
    if not kernel.module(DRIVER):
        kernel.check_buildable()
        # Someone may have put the archive there without its package.
        _build(kernel, source or '0', built_from)
    elif (built_from and source and _older(built_from, source)
          and _older(built_from, versions.get(image, source))):
        # The kernel came before its source, as in unattended upgrades.
        _build(kernel, source, built_from)


def _forget_unused_sources() -> None:
    """All go but those of our drivers, and the newest of each series."""
    kept = {*_builds().values(),
            *installed_versions('linux-source-*').values()}
    for folder in _SOURCES.glob(f'{_NAME}-*'):
        if (version := folder.name.removeprefix(f'{_NAME}-')) not in kept:
            # This fails if DKMS has forgotten it along with its last kernel.
            attempt('dkms', 'remove', f'{_NAME}/{version}', '--all')
            # A record with no source would fail every kernel's DKMS hook.
            if not (_DKMS / version).exists():
                shutil.rmtree(folder)


def build_all() -> bool:
    """Return whether the kernels in use have the driver, and load it."""
    if os.geteuid():
        raise Problem('only root can build the driver')
    os.umask(0o022)
    with open(f'/run/{_NAME}.lock', 'w') as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        builds, in_use, failed = _builds(), kernels.in_use(), False
        for kernel in kernels.installed():
            try:
                _update(kernel, builds.get(kernel))
            except Problem as problem:
                if kernel in in_use:
                    _say(f'WARNING: {problem}')
                    failed = True
                else:
                    _say(f'skipping {kernel}, which is not in use')
        _forget_unused_sources()
    if devices() and kernels.running().module(DRIVER):
        try:
            run('modprobe', '--use-blacklist', DRIVER)
        except Problem as problem:
            raise Problem(f'{problem}\nRun: pvrdma-guest doctor') from None
    return not failed
