# SPDX-License-Identifier: GPL-2.0-or-later
"""The manual's options for two guests work as they are printed."""

import re

import pytest

from helpers import ROOT, End, Path
from pvrdma_lab import Bridge, Cluster, GuestSpec, wait_until


def blocks_with(page, text):
    blocks = re.findall(r'(?ms)^```sh\n(.*?)^```', (ROOT / page).read_text())
    return [block for block in blocks if text in block]


def wiring(network, recipe, **variables):
    """The words that a shell makes of a recipe, from its -netdev on."""
    options = recipe[recipe.index('-netdev'):]
    return network.run(['env', *map('='.join, variables.items()), 'sh', '-c',
                        rf'printf "%s\n" {options}']).splitlines()


def assert_rdma_works(server, client):
    for guest in server, client:
        guest.wait_ready()
    path = Path('fabric', End(server), End(client))
    with path.carries(1000 * 4096):
        path.run_tool(['ibv_rc_pingpong', '-c', '-s', 4096, '-n', 2000])


@pytest.fixture
def cluster():
    with Cluster(Bridge()) as empty:
        yield empty


@pytest.mark.full
def test_readme(cluster):
    block, = blocks_with('README.md', '-device pvrdma')
    first, second = (
        GuestSpec(wiring=wiring(cluster.network, recipe,
                                HOME=str(cluster.folder)))
        for recipe in block.split('\n\n'))
    server = cluster.launch(first)
    wait_until(lambda: any(file.is_socket() for file
                           in cluster.folder.iterdir()), 'the first guest')
    assert_rdma_works(server, cluster.launch(second))


@pytest.mark.full
def test_guests_on_a_bridge(cluster):
    network, = blocks_with('docs/device.md', 'type bridge')
    recipe, = blocks_with('docs/device.md', '-device pvrdma')
    cluster.network.run(f'set -e\n{network}')
    assert_rdma_works(*(
        cluster.launch(GuestSpec(mtu=9000, wiring=wiring(
            cluster.network, recipe, HOME=str(cluster.folder), N=number)))
        for number in '12'))
