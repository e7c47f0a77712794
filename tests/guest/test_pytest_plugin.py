# SPDX-License-Identifier: GPL-2.0-or-later
"""The pytest plugin, from a folder of tests that a user has written."""

import re
import shutil
import sys

import pytest

from helpers import ROOT
from lab_user import new_user

EXAMPLE = ROOT / 'contrib/lab/examples/pytest'

VERDICTS = '''
import os, signal, pytest
from pvrdma_lab import Faults, GuestSpec, Meter, wait_until

pytestmark = pytest.mark.pvrdma(GuestSpec(fabric=True))

@pytest.fixture
def guest(pvrdma_module):
    return pvrdma_module.guests[0]

def test_files_and_provider(guest, tmp_path):
    guest.run(['cp', 'pytest.ini', tmp_path])
    assert 'pythonpath' in (tmp_path / 'pytest.ini').read_text()
    assert guest.provider_in_use() == 'stock'

def test_wrong(guest):
    with guest.devices[0].faulty(Faults(loss=50)):
        guest.run('echo "<3>words of the kernel" >/dev/kmsg; exit 3')

def test_fault_has_ended(guest):
    assert guest.devices[0].faults().loss == 0

def test_kernel_bug(guest):
    guest.run('echo "<3>BUG: made up" >/dev/kmsg')

@pytest.mark.pvrdma(GuestSpec(), GuestSpec())
def test_mark_of_no_effect(guest):
    pass

@pytest.mark.pvrdma(guests=2)
def test_bad_mark(pvrdma):
    pass

def test_death(guest):
    os.kill(guest.pid, signal.SIGKILL)
    wait_until(lambda: not guest.alive, 'its end')

def test_without_guests():
    pass
'''


@pytest.fixture
def user():
    with new_user() as made:
        shutil.copy(EXAMPLE / 'conftest.py', made.work)
        yield made


def run_pytest(user, packages, *options, status=0):
    (user.work / 'pytest.ini').write_text(
        f'[pytest]\npythonpath = {packages}\n')
    out = user.run(sys.executable, '-m', 'pytest', '-v', '--strict-markers',
                   *options, status=status).stdout
    assert not user.processes()
    return out


def install(user):
    """Lay the checkout out as `meson install` does, off the PATH."""
    prefix = user.home / 'prefix'
    for source, target in [
            ('contrib/lab/pvrdma_lab', 'share/pvrdma/pvrdma_lab'),
            ('build/contrib/contrib/provider', 'lib/pvrdma'),
            ('build/qemu-system-x86_64', 'bin/qemu-system-x86_64-pvrdma')]:
        (prefix / target).parent.mkdir(parents=True)
        (user.checkout / source).rename(prefix / target)
    shutil.rmtree(user.checkout)
    return prefix / 'share/pvrdma'


@pytest.mark.full
def test_example_from_a_checkout(user):
    shutil.copy(EXAMPLE / 'test_rping.py', user.work)
    assert ' 3 passed ' in run_pytest(user, user.checkout / 'contrib/lab')


def test_verdicts_as_installed(user):
    (user.work / 'test_mine.py').write_text(VERDICTS)
    out = run_pytest(user, install(user), '--pvrdma-stock', status=1)
    assert dict(re.findall(r'(?m)^test_mine.py::test_(\w+) (\w+)', out)) == {
        'files_and_provider': 'PASSED', 'wrong': 'FAILED',
        'fault_has_ended': 'PASSED', 'kernel_bug': 'FAILED',
        'mark_of_no_effect': 'ERROR', 'bad_mark': 'ERROR', 'death': 'FAILED',
        'without_guests': 'PASSED'}, out
    for pattern in [r'- guest0 -+\n(.*\n)*?.*\] words of the kernel',
                    'vmw_pvrdma0: ', 'guest0 reported a bug',
                    'guest0 died: QEMU ended by signal 9',
                    "from the file's pytestmark", 'a GuestSpec for each']:
        assert re.search(pattern, out), out
