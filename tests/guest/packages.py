# SPDX-License-Identifier: GPL-2.0-or-later
"""Software that the tests fetch, and that the host does not install."""

from helpers import ROOT
from pvrdma_lab import host
from pvrdma_lab.image.kernel import step


def cached(name, make):
    """Return a path in the cache, which *make* writes if it is missing."""
    target = host.cache_dir() / name
    target.parent.mkdir(parents=True, exist_ok=True)
    return step(f'fetching {name}', target, make)


def unpacked(name, *packages):
    """Return the variables with which a guest runs these packages' programs.

    They are the host's own release's.  Installed, they would start servers.
    """
    def unpack(into):
        into.mkdir()
        host.run(['apt-get', 'download', *packages], cwd=into)
        for package in into.glob('*.deb'):
            host.run(['dpkg-deb', '--extract', package, into])

    tree = step(f'unpacking {name}', ROOT / 'build' / name, unpack)
    return {'PATH': f'{tree}/sbin:{tree}/usr/sbin:{host.SYSTEM_PATH}',
            'LD_LIBRARY_PATH': f'{tree}/usr/lib/x86_64-linux-gnu'}


def conda_forge(package, version):
    """Return an environment.  It cannot move, as it holds its own path."""
    name = f'conda/{package}-{version}'
    prefix = host.cache_dir() / name

    def create(mark):
        host.run(['micromamba', 'create', '--yes', '--prefix', prefix,
                  '--override-channels', '--channel', 'conda-forge',
                  f'{package}={version}'])
        mark.touch()

    cached(f'{name}-whole', create)
    return prefix
