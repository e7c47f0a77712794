# SPDX-License-Identifier: GPL-2.0-or-later
"""What only our provider gives, and how it gets on with the stock one."""

import pytest

from checking import check, checked_load, ip_changes, run_cases
from helpers import KIB, TOOL_PORT, End, Path, full, paths
from migrating import migratable
from pvrdma_lab import GuestSpec, wait_until

pytestmark = pytest.mark.ours

HUGE_PAGES = 'echo 13 >/proc/sys/vm/nr_hugepages'
AS_STOCK = ['env', 'RDMAV_DRIVERS=vmw_pvrdma']


def run_large_region(guest, kind, gibs):
    guest.run(HUGE_PAGES)
    run_cases(guest, f'/pieces/{kind}', 600, {'REGION_GIB': str(gibs)})


@pytest.mark.parametrize('name, group', [
    ('wire0', 'ours'), ('wire0', 'like-rxe'), ('rxe', 'like-rxe')])
def test_cases(guests, name, group):
    run_cases(*guests.get(name), f'/{group}')


def test_datagrams_between_own_ipv6_addresses(guests):
    guest, = guests.get('wire0')
    with ip_changes(guest, f'address {{}} fd78::1/64 dev {guest.nic} nodad'):
        guest.gid_index('fd78::1')
        run_cases(guest, '/two-ipv6-addresses')


@paths('fabric', 'wire', 'to-rxe', 'from-rxe')
def test_datagrams_to_a_global_ipv6_address(path):
    def pingpong(end):
        return ['ibv_ud_pingpong', '-c', '-s', KIB, '-n', 20,
                '-g', end.guest.gid_index(end.ip6)]

    with path.carries(2 * 20 * KIB):
        for result in path.run(pingpong(path.server),
                               [*pingpong(path.client), path.server.ip],
                               port=TOOL_PORT):
            assert result.stdout.count('GID fd77:') == 2
            assert 'invalid data' not in result.output


def test_signals_deaths_and_exhaustion(boot):
    """On so small a device, whatever leaks soon runs out."""
    guest, = boot(GuestSpec(cpus=2, properties={
        f'dev-caps-max-{kind}': 16 if kind != 'mr' else 64
        for kind in ('qp', 'cq', 'mr', 'pd', 'srq')}))
    guest.run(HUGE_PAGES)
    run_cases(guest, '/small-device')
    run_cases(guest, '/exhaustion')


@pytest.mark.parametrize('gibs', [3, full(65)])
def test_region_of_repeated_pages(guests, gibs):
    run_large_region(*guests.get('wire0'), 'repeated', gibs)


@pytest.mark.soak
def test_region_of_12_gib(boot):
    run_large_region(*boot(GuestSpec(memory=13 * KIB)), 'distinct', 12)


def test_objects_migrate_in_mid_use(boot):
    guest, = boot(migratable('verbs-cases'))
    guest.run(HUGE_PAGES)
    with guest.spawn(['verbs-cases', '-p', '/keep-using']) as user:
        def wait_for_use():
            seen = user.stdout.count('in use')
            wait_until(lambda: user.stdout.count('in use') > seen + 1
                       or not user.running, 'the objects to be used')

        for _ in range(2):
            wait_for_use()
            guest.migrate()
        wait_for_use()
        user.close_stdin()
        assert '\nok 1 /keep-using' in user.wait().stdout


# Beside the stock provider

@paths('fabric', 'wire')
@pytest.mark.parametrize('stock', ['server', 'client'])
def test_against_a_stock_guest(path, stock):
    getattr(path, stock).guest.set_stock(True)
    assert {end.guest.provider_in_use()
            for end in (path.server, path.client)} == {'ours', 'stock'}
    check(path, '-n', 50)
    path.run_tool(['ibv_ud_pingpong', '-c', '-e', '-s', KIB, '-n', 20])


def test_both_share_a_device(guests):
    """One connection joins the two, while another of ours goes on."""
    guest, peer = guests.get('wire0', 'wire1')
    assert 'hca_core_clock:' not in guest.run([*AS_STOCK, 'ibv_devinfo',
                                               '-v']).stdout
    own = Path('loopback', End(guest), End(guest))
    listen, connect = own.tool_commands(['ibv_rc_pingpong', '-c', '-n', 50])
    with checked_load(Path('wire', End(peer), End(guest))):
        for result in own.run([*AS_STOCK, *listen], [*connect, '-N', '-t'],
                              port=TOOL_PORT):
            assert '50 iters in' in result.stdout
            assert 'invalid data' not in result.output


@pytest.mark.full
def test_survives_a_reboot_and_a_restart(boot):
    guest, = boot(migratable())
    for again in guest.reboot, guest.restart:
        again()
        assert guest.provider_in_use() == 'ours'
        bare = guest.run('unset RDMAV_DRIVERS; ibv_devinfo -v')
        assert 'hca_core_clock:' in bare.stdout and not bare.stderr
