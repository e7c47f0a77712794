# SPDX-License-Identifier: GPL-2.0-or-later
"""Open MPI and MPICH over UCX and libfabric, and the lab's verdict on them."""

import os
import re
import subprocess

import pytest

from helpers import MIB, ROOT, full
from packages import conda_forge
from pvrdma_lab import host

LAB = ROOT / 'scripts/lab'
LAB_FAILED = 125
GROUPS = ('messages', 'collectives', 'one-sided', 'atomics')
LARGE_MESSAGE = 4 * MIB
SHOW_AND_CHECK = ('ibv_devinfo -v 2>&1 | grep -e hca_core_clock -e Warning; '
                  'exec ./mpi-check')
LABS = {'fabric': ['--link', 'fabric'], 'wire': ['--link', 'wire'],
        'rxe': ['--link', 'wire', '--rxe', 1]}
CHECK = ROOT / 'tests/guest/programs/mpi-check.c'
SUM = ROOT / 'contrib/lab/examples/mpi-sum.c'
MPICH_ON_LIBFABRIC = ['-genv', 'MPIR_CVAR_CH4_NETMOD', 'ofi']
WITHOUT_UCX = ['-e', 'UCX_TLS=self']
NO_RDMA = 'the job moved nothing by RDMA between the guests'


def bytes_sent(stats, guest, link):
    row = re.search(rf'(?m)^{guest} +{link} +\d+ +(\d+)', stats)
    return int(row[1]) if row else 0


def build(compiler, source, folder, *options):
    # conda-forge's wrappers would look for its own compiler.
    host.run(['env', 'OMPI_CC=gcc', 'MPICH_CC=gcc', compiler, '-O2', '-Wall',
              '-Werror', '-o', source.stem, source, *options], cwd=folder)


def build_with_version_5(flavour, source, folder):
    """Return the options that choose its launcher."""
    prefix = conda_forge(flavour, 5)
    build(prefix / 'bin/mpicc', source, folder, f'-Wl,-rpath,{prefix}/lib')
    return ['--launcher', prefix / 'bin/mpirun']


def mpirun(folder, *words, status=0):
    done = subprocess.run(
        host.to_argv([LAB, 'mpirun', '--timeout', 90, '--stats', *words]),
        cwd=folder, text=True, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT)
    print(done.stdout)
    assert done.returncode == status
    return done.stdout


def assert_right(out, guests):
    assert sorted(re.findall(rf'rank \d of {len(guests)} on (\w+)', out)) \
        == guests
    assert re.findall(r'(\S+): 0 wrong', out) == list(GROUPS)


@pytest.mark.parametrize('flavour, lab, provider', [
    ('openmpi', 'fabric', 'ours'), ('openmpi', 'fabric', 'stock'),
    full('openmpi', 'rxe', 'ours'), full('mpich', 'wire', 'stock'),
    full('mpich', 'rxe', 'ours')], indirect=['provider'])
def test_checked_program(tmp_path, flavour, lab, provider):
    build(f'mpicc.{flavour}', CHECK, tmp_path)
    out = mpirun(tmp_path, '-n', 2, *LABS[lab], '--mtu', 9000,
                 *['--stock'] * (provider == 'stock'),
                 '--launcher', f'mpirun.{flavour}', '--',
                 '-np', 4, 'sh', '-c', SHOW_AND_CHECK)

    ranks_with_ours = 0 if provider == 'stock' else 2 if lab == 'rxe' else 4
    assert out.count('hca_core_clock:') == ranks_with_ours
    assert 'Warning' not in out
    assert_right(out, ['guest0', 'guest0', 'guest1', 'guest1'])
    # Each of a guest's two ranks sends to two far ranks, and one near one.
    link = 'fabric' if lab == 'fabric' else 'netdev'
    for guest in ['guest0'] if lab == 'rxe' else ['guest0', 'guest1']:
        assert bytes_sent(out, guest, link) >= 4 * LARGE_MESSAGE
        assert bytes_sent(out, guest, 'loopback') >= 2 * LARGE_MESSAGE


@pytest.mark.full
def test_open_mpi_5_has_a_rank_in_each_guest(tmp_path):
    out = mpirun(tmp_path, '-n', 2,
                 *build_with_version_5('openmpi', CHECK, tmp_path),
                 '--', './mpi-check')
    assert_right(out, ['guest0', 'guest1'])
    for guest in 'guest0', 'guest1':
        assert bytes_sent(out, guest, 'fabric') >= LARGE_MESSAGE


def test_job_in_one_guest_fails(tmp_path):
    """Its two ranks do use RDMA, on the device's loopback."""
    build('mpicc.mpich', SUM, tmp_path)
    out = mpirun(tmp_path, '-n', 2, '--launcher', 'mpirun.mpich', '--',
                 '-hosts', 'guest0:2', './mpi-sum', status=LAB_FAILED)
    assert 'rank 1 of 2 on guest0: 0 wrong sums' in out
    assert bytes_sent(out, 'guest0', 'loopback') >= MIB
    assert NO_RDMA in out


@pytest.mark.full
@pytest.mark.stock
def test_job_in_fewer_guests_than_asked_fails(tmp_path):
    out = mpirun(tmp_path, '-n', 3, '--stock',
                 *build_with_version_5('mpich', CHECK, tmp_path), '--',
                 *MPICH_ON_LIBFABRIC, '-np', 2, './mpi-check',
                 status=LAB_FAILED)
    assert_right(out, ['guest0', 'guest1'])
    assert 'used RDMA in 2 of 3 guests: none reached guest2' in out


@pytest.mark.full
class TestLabThatIsUp:
    """guest2 is on rxe."""

    @pytest.fixture(scope='class')
    def folder(self, tmp_path_factory):
        return tmp_path_factory.mktemp('mpi')

    @pytest.fixture(scope='class')
    def lab(self, folder):
        name = ['--name', f'mpi-{os.getpid()}']
        host.run([LAB, 'up', *name, '-n', 3, '--rxe', 1, '--mtu', 9000],
                 cwd=folder)
        yield name
        host.run([LAB, 'down', *name])

    @pytest.mark.parametrize('peer, link, left_out', [
        ('guest1', 'fabric', 'guest2'), ('guest2', 'netdev', 'guest1')])
    def test_mpich_on_libfabric(self, folder, lab, peer, link, left_out):
        out = mpirun(folder, *lab, *WITHOUT_UCX,
                     *build_with_version_5('mpich', CHECK, folder), '--',
                     *MPICH_ON_LIBFABRIC, '-hosts', f'guest0,{peer}',
                     './mpi-check')
        assert_right(out, ['guest0', peer])
        assert bytes_sent(out, 'guest0', link) >= LARGE_MESSAGE
        assert f'none reached {left_out}\n' in out

    def test_open_mpi_on_libfabric(self, folder, lab):
        """This layer of it has no one-sided operations."""
        out = mpirun(folder, *lab, *WITHOUT_UCX,
                     *build_with_version_5('openmpi', SUM, folder), '--',
                     '--mca', 'pml', 'cm', './mpi-sum')
        for rank in range(3):
            assert f'rank {rank} of 3 on guest{rank}: 0 wrong sums' in out
        for guest in 'guest0', 'guest1':
            assert (bytes_sent(out, guest, 'fabric')
                    + bytes_sent(out, guest, 'netdev')) >= MIB
        assert 'none reached' not in out

    def test_job_over_tcp_fails(self, folder, lab):
        build('mpicc.openmpi', SUM, folder)
        out = mpirun(folder, *lab, '--launcher', 'mpirun.openmpi', '--',
                     *'--mca pml ob1 --mca btl tcp,self --mca osc sm'.split(),
                     '-np', 2, './mpi-sum', status=LAB_FAILED)
        assert 'rank 1 of 2 on guest1: 0 wrong sums' in out and NO_RDMA in out

    def test_loopback_of_rxe_does_not_count(self, folder, lab):
        build('mpicc.mpich', SUM, folder)
        out = mpirun(folder, *lab, '--launcher', 'mpirun.mpich', '--',
                     '-hosts', 'guest2:2', './mpi-sum', status=LAB_FAILED)
        assert 'rank 1 of 2 on guest2: 0 wrong sums' in out and NO_RDMA in out

    @pytest.mark.parametrize('words, status', [
        (['--no-rdma-check', '--', 'true'], 0), (['--', 'true'], LAB_FAILED),
        (['--', 'false'], 1)])
    def test_status(self, folder, lab, words, status):
        out = mpirun(folder, *lab, '--launcher', 'mpirun.mpich', *words,
                     status=status)
        assert (NO_RDMA in out) == (status == LAB_FAILED)
