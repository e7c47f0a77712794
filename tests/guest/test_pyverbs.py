# SPDX-License-Identifier: GPL-2.0-or-later
"""rdma-core's own test suite. docs/compatibility.md explains each miss."""

import re

import pytest

SUITE = '/usr/share/doc/rdma-core/tests'

# The guest's library and driver fail these before the device has a say.
GUEST_FAULTS = {
    'test_qp.QPTest.test_create_raw_qp_ex_with_illegal_caps_max_recv_wr',
    'test_qp.QPTest.test_create_raw_qp_ex_with_illegal_caps_max_send_wr',
    'test_qp.QPTest.test_query_rc_qp',
    'test_qp.QPTest.test_query_ud_qp',
}
# rxe passes these, and the guest's library or driver lacks their verbs.
GUEST_LACKS = re.compile('|'.join([
    r'test_cq\.CQTest\.test_resize_cq',
    r'test_cqex\.',
    r'test_mr\.MWTest\.',
    r'test_qp\.QPTest\.test_(create|query)_uc_qp',
    r'test_qp\.QPTest\.test_(create_(rc|ud)_qp_ex_|modify_ud_qp)',
    r'test_rdmacm\.CMTestCase\.\w+_multicast_traffic',
    r'test_qpex\.',
]))


def run_suite(guest):
    """Return the names of the tests that passed, and of those that failed."""
    # The suite skips its CM tests unless it finds the NIC below the device.
    find_nic = (f"sed -i 's|class/infiniband/{{}}/device/net/|"
                f"class/net/{guest.nic}/device/net/|' tests/base.py")
    seed = "sed -i '/^unittest.main/i import random; random.seed(1)'"
    output = guest.run(
        f'cd "$(mktemp -d)" && cp -r {SUITE} . && gunzip tests/*.gz && '
        f'{find_nic} && {seed} tests/run_tests.py && '
        f'/usr/bin/python3 tests/run_tests.py --verbose --dev {guest.device} '
        f'--gid {guest.gid_index()}', timeout=240, check=False).stderr
    assert re.search(r'^Ran \d+ tests', output, re.MULTILINE), output
    passed = re.findall(r'^\w+ \(tests\.([\w.]+)\)(?:\n.*)? \.\.\. ok$',
                        output, re.MULTILINE)
    failed = re.findall(r'^(?:FAIL|ERROR): \w+ \(tests\.([\w.]+)\)', output,
                        re.MULTILINE)
    print(output.partition('=' * 70)[2])
    return set(passed), set(failed)


@pytest.mark.full
def test_suite_matches_rxe_where_the_guest_can(guests):
    ours, rxe = guests.get('wire0', 'rxe')
    passed, failed = run_suite(ours)
    assert failed <= GUEST_FAULTS
    passed_on_rxe, _ = run_suite(rxe)
    assert len(passed_on_rxe) >= 80
    assert not {name for name in passed_on_rxe - passed - GUEST_FAULTS
                if not GUEST_LACKS.match(name)}
