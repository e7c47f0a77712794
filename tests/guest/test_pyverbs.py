# SPDX-License-Identifier: GPL-2.0-or-later
"""rdma-core's own test suite, in Debian 12's version and in Debian 13's."""

import re

import pytest

import libraries

pytestmark = pytest.mark.full

SUITE = 'usr/share/doc/rdma-core/tests'

# The stock library and the driver fail these before the device has a say.
STOCK_FAULTS = {
    'test_qp.QPTest.test_create_raw_qp_ex_with_illegal_caps_max_recv_wr',
    'test_qp.QPTest.test_create_raw_qp_ex_with_illegal_caps_max_send_wr',
    'test_qp.QPTest.test_query_rc_qp',
    'test_qp.QPTest.test_query_ud_qp',
}
# rxe passes these, and the stock library lacks their verbs.
STOCK_LACKS = re.compile('|'.join([
    r'test_cq\.CQTest\.test_resize_cq',
    r'test_cqex\.',
    r'test_mr\.MWTest\.',
    r'test_qp\.QPTest\.test_(create|query)_uc_qp',
    r'test_qp\.QPTest\.test_(create_(rc|ud)_qp_ex_|modify_ud_qp)',
    r'test_rdmacm\.CMTestCase\.\w+_multicast_traffic',
    r'test_qpex\.',
    r'test_srq\.SrqTestCase\.test_resize_srq',
]))


def run_suite(guest, debian):
    """Return the names of the tests that passed, and of those that failed."""
    tree = libraries.debian_13() if debian == 13 else ''
    # The suite skips its CM tests unless it finds the NIC below the device.
    find_nic = (r"sed -i 's|class/infiniband/{\w*}/device/net/|"
                f"class/net/{guest.nic}/device/net/|' tests/base.py")
    # Collecting its garbage closes a context before its CQs, and can crash.
    seed = ("sed -i '/^unittest.main/i "
            "import gc, random; gc.disable(); random.seed(1)'")
    line = (f'cd "$(mktemp -d)" && cp -r {tree}/{SUITE} . && '
            f'gunzip tests/*.gz && {find_nic} && {seed} tests/run_tests.py && '
            '/usr/bin/python3 -W ignore tests/run_tests.py --verbose '
            f'--dev {guest.device} --gid {guest.gid_index()}')
    output = guest.run(libraries.under(tree, line) if tree else line,
                       timeout=400, check=False).stderr
    ran = re.search(r'^Ran (\d+) tests', output, re.MULTILINE)
    assert ran, output
    passed = re.findall(r'^\w+ \(tests\.([\w.]+)\)(?:\n.*)? \.\.\. ok$',
                        output, re.MULTILINE)
    failed = re.findall(r'^(?:FAIL|ERROR): \w+ \(tests\.([\w.]+)\)', output,
                        re.MULTILINE)
    print(f'Debian {debian}, {guest.name}: of {ran[1]}, {len(passed)} pass '
          f'and {len(failed)} fail', output.partition('=' * 70)[2])
    skipped = re.search(r'^(?:OK|FAILED) .*skipped=(\d+)', output,
                        re.MULTILINE)
    assert len({*passed, *failed}) + int(skipped[1]) == int(ran[1]), output
    return set(passed), set(failed)


@pytest.fixture(scope='module')
def passed_on_rxe():
    return {}


@pytest.mark.both_ways
@pytest.mark.parametrize('debian', [12, 13])
def test_suite_matches_rxe(guests, provider, passed_on_rxe, debian):
    guest, rxe = guests.get('wire0', 'rxe')
    passed, failed = run_suite(guest, debian)
    if debian not in passed_on_rxe:
        passed_on_rxe[debian], _ = run_suite(rxe, debian)
    assert len(passed_on_rxe[debian]) >= 80
    missed = failed | passed_on_rxe[debian] - passed
    if provider == 'stock':
        missed = {name for name in missed - STOCK_FAULTS
                  if name in failed or not STOCK_LACKS.match(name)}
    assert not missed
