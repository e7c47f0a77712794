# SPDX-License-Identifier: GPL-2.0-or-later
"""Our provider in other releases of libibverbs than it was built with."""

import pytest

import libraries
from checking import run_cases
from helpers import ROOT, TOOL_PORT, paths
from packages import conda_forge
from pvrdma_lab import host

pytestmark = [pytest.mark.full, pytest.mark.ours]


# One of each form in contrib/provider/ibverbs.c.
@pytest.mark.parametrize('version', [56, 57, 59, 63, 64, 65])
@paths('fabric')
def test_conda_forge(path, version):
    prefix = conda_forge('rdma-core', version)
    library = prefix / 'lib/libibverbs.so.1'
    program = prefix / 'bin/ibv_rc_pingpong'
    assert str(prefix) in host.run(f'ldd {program} | grep libibverbs')
    for result in path.run(*path.tool_commands([program, '-N', '-t', '-c',
                                                '-n', 20]), port=TOOL_PORT):
        assert '20 iters in' in result.stdout and not result.stderr
    for group in '/like-rxe', '/ours':
        run_cases(path.client.guest, group, env={'LD_PRELOAD': str(library)})


def test_builds_with_debian_13s_headers(guests, tmp_path):
    tree = libraries.debian_13()
    (tmp_path / 'infiniband').symlink_to(tree / 'usr/include/infiniband')
    built = tmp_path / 'libpvrdma-rdmav34.so'
    host.run(['gcc', '-shared', '-fPIC', '-O1', '-Wall', '-Werror',
              '-D_GNU_SOURCE', '-isystem', tmp_path, '-o', built,
              '-I', ROOT / 'include', *(ROOT / 'contrib/provider').glob('*.c'),
              tree / 'usr/lib/x86_64-linux-gnu/libibverbs.so'])
    guest, = guests.get('wire0')
    guest.set_stock(True)
    guest.write(f'/tmp/{built.name}', built.read_bytes())
    result = guest.run(libraries.under(
        tree, 'RDMAV_DRIVERS=/tmp/libpvrdma verbs-cases -r /like-rxe'))
    assert '\nok 1 /like-rxe' in result.stdout
