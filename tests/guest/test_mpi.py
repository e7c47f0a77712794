# SPDX-License-Identifier: GPL-2.0-or-later
"""Open MPI and MPICH over UCX, with two ranks in each of two guests."""

import re

import pytest

from helpers import MIB, ROOT, full
from pvrdma_lab import host

GROUPS = ('messages', 'collectives', 'one-sided', 'atomics')
LARGE_MESSAGE = 4 * MIB
SHOW_AND_CHECK = ('ibv_devinfo -v 2>&1 | grep -e hca_core_clock -e Warning; '
                  'exec ./mpi-check')
LABS = {'fabric': ['--link', 'fabric'], 'wire': ['--link', 'wire'],
        'rxe': ['--link', 'wire', '--rxe', 1]}


def bytes_sent(stats, guest, link):
    row = re.search(rf'(?m)^{guest} +{link} +\d+ +(\d+)', stats)
    return int(row[1]) if row else 0


@pytest.mark.parametrize('flavour, lab, provider', [
    ('openmpi', 'fabric', 'ours'), ('openmpi', 'fabric', 'stock'),
    full('openmpi', 'rxe', 'ours'), full('mpich', 'wire', 'stock'),
    full('mpich', 'rxe', 'ours')], indirect=['provider'])
def test_checked_program(tmp_path, flavour, lab, provider):
    host.run([f'mpicc.{flavour}', '-O2', '-Wall', '-Werror', '-o', 'mpi-check',
              ROOT / 'tests/guest/programs/mpi-check.c'], cwd=tmp_path)
    out = host.run([ROOT / 'scripts/lab', 'mpirun', '-n', 2, *LABS[lab],
                    *['--stock'] * (provider == 'stock'),
                    '--mtu', 9000, '--timeout', 90, '--stats',
                    '--launcher', f'mpirun.{flavour}', '--',
                    '-np', 4, 'sh', '-c', SHOW_AND_CHECK], cwd=tmp_path)
    print(out)

    ranks_with_ours = 0 if provider == 'stock' else 2 if lab == 'rxe' else 4
    assert out.count('hca_core_clock:') == ranks_with_ours
    assert 'Warning' not in out
    assert sorted(re.findall(r'rank \d of 4 on (\w+)', out)) \
        == ['guest0', 'guest0', 'guest1', 'guest1']
    assert re.findall(r'(\S+): 0 wrong', out) == list(GROUPS)
    # Each of a guest's two ranks sends to two far ranks, and one near one.
    link = 'fabric' if lab == 'fabric' else 'netdev'
    for guest in ['guest0'] if lab == 'rxe' else ['guest0', 'guest1']:
        assert bytes_sent(out, guest, link) >= 4 * LARGE_MESSAGE
        assert bytes_sent(out, guest, 'loopback') >= 2 * LARGE_MESSAGE
