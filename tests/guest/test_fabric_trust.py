# SPDX-License-Identifier: GPL-2.0-or-later
"""A shared fabric directory connects no guests that the network does not."""

import pytest

from checking import check, start_endless_check
from helpers import paths, wait_for_traffic
from pvrdma_lab import GuestSpec, wait_until


@paths('fabric')
def test_unplugged_guest_loses_the_fabric(path, bridge):
    guest = path.client.guest
    with start_endless_check(path, '-o', 'write') as processes:
        def cut_off():
            # Only an end that has a request outstanding notices.
            return any('retry' in process.output
                       and not end.guest.counters()['fabric-peers']
                       for process, end
                       in zip(processes, (path.server, path.client)))

        wait_for_traffic(guest, 'fabric')
        bridge.run(['ip', 'link', 'set', path.server.guest.tap, 'nomaster'])
        try:
            wait_until(cut_off, 'a failed request, and its peer to be dropped')
        finally:
            bridge.run(['ip', 'link', 'set', path.server.guest.tap, 'master',
                        bridge.name])


@pytest.mark.full
@paths('fabric')
def test_twin_on_another_network_is_a_stranger(path, boot):
    server, client = path.server.guest, path.client.guest
    twin, = boot(GuestSpec(fabric=True, netdev='hubport,hubid=0'))
    twin.run(['ip', '-batch', '-'], stdin=f'''
        link set {twin.nic} address {server.mac}
        address add {server.ip}/24 dev {twin.nic}
        neighbour add {client.ip} lladdr {client.mac} dev {twin.nic}
    ''')
    with twin.spawn(['rping', '-c', '-a', client.ip]):
        wait_until(lambda: twin.counters()['fabric-probes'], 'its probes')
        with path.carries(100 * 32768):
            check(path, '-o', 'write', '-s', '32768:65536', '-n', 100)

    counters = twin.counters()
    assert counters['tx-netdev-packets']
    assert not any(counters[name] for name in (
        'fabric-peers', 'tx-fabric-packets', 'rx-fabric-packets'))
