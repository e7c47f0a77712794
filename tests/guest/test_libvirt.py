# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-libvirt, on virt-install's domains under libvirt's own daemon."""

import contextlib
import itertools
import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from lxml import etree

from helpers import ROOT, full
from libvirt_host import (FABRIC, IMAGES, OUR_QEMU, OWN_QEMU, Domain, Host,
                          qemu_from)
from pvrdma_lab import Cluster, host, wait_until

PINGS, PING_SIZE = 50, 4096


@contextlib.contextmanager
def open_host(own_qemu=None, our_qemu=None):
    with Cluster() as cluster:
        built = cluster.site.qemu
        with contextlib.closing(Host(cluster, own_qemu or our_qemu or built,
                                     our_qemu or built)) as libvirt:
            yield libvirt


@pytest.fixture(scope='module')
def libvirt():
    with open_host() as opened:
        yield opened


@pytest.fixture(scope='module')
def unpatched():
    with open_host(own_qemu=qemu_from('distribution-qemu')) as opened:
        yield opened


@pytest.fixture(scope='module')
def packaged():
    with open_host(our_qemu=qemu_from('packaged-qemu')) as opened:
        yield opened


@contextlib.contextmanager
def rping(server, client):
    with contextlib.ExitStack() as stack:
        for domain in (server, client):
            domain.start()
            stack.callback(domain.kill)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Domain.join_networks, (server, client)))
        client.run(['ping', '-c', 1, f'192.168.122.{server.index + 2}'])
        options = ['-V', '-C', PINGS, '-S', PING_SIZE, '-a', server.ip]
        listener = server.serve(['rping', '-s', *options])
        output = client.run(['rping', '-c', '-v', *options]).stdout
        listener.wait()
        assert output.count('ping data: rdma-ping-') == PINGS
        yield


@pytest.mark.parametrize('link, options', [
    ('netdev', []), full('fabric', ['--fabric', FABRIC])],
    ids=['default', 'fabric'])
def test_rdma_beside_a_virtio_nic(libvirt, link, options):
    domains = [Domain(libvirt, f'{link}{index}', index) for index in (0, 1)]
    for domain in domains:
        libvirt.tool('--emulator', OUR_QEMU, *options, domain.name)
    with rping(*domains):
        counters = libvirt.monitor(domains[0].name, 'qom-get',
                                   path='rdma0', property='counters')
    # The first few messages take the wire while fabric peers meet.
    assert counters[f'tx-{link}-bytes'] > PINGS * PING_SIZE / 2


@pytest.mark.full
def test_own_emulator_with_a_server(unpatched):
    domains = [Domain(unpatched, f'served{index}', index) for index in (0, 1)]
    assert 'or --server' in unpatched.tool('served0', status=1).stderr
    unpatched.run('install $(command -v pvrdma-server) /usr/bin')
    for domain in domains:
        folder = f'/run/{domain.name}'
        advice = unpatched.tool('--server-dir', folder, domain.name).stderr
        command = shlex.split(advice.partition('run: ')[2])
        unpatched.run(['install', '-d', '-o', 'libvirt-qemu', folder])
        host.start(unpatched.wrap([
            'setpriv', '--reuid=libvirt-qemu', 'env', 'PATH=/usr/bin',
            *command]))
        wait_until(lambda: any(unpatched.path(folder).iterdir()), 'the server')
        assert f'>{OWN_QEMU}<' in unpatched.virsh('dumpxml', domain.name)
    with rping(*domains):
        counters = json.loads(unpatched.run(
            ['pvrdma-server', '--get', 'counters', '/run/served0']))
    assert counters['tx-netdev-bytes'] > PINGS * PING_SIZE


@pytest.mark.full
def test_service_follows_the_domain(unpatched):
    """systemctl is a mock here; test_libvirt_confined.py has the real one."""
    def refusal(*options):
        before = unpatched.virsh('dumpxml', 'kept'), settings.read_text()
        message = unpatched.tool(*options, 'kept', status=1).stderr
        assert before == (unpatched.virsh('dumpxml', 'kept'),
                          settings.read_text())
        return message

    folder = unpatched.path('/etc/pvrdma')
    settings = folder / 'kept.rdma0.conf'
    unpatched.run('install -D /dev/stdin /run/bin/systemctl', stdin=(
        '#!/bin/sh\n[ $1 != restart ] || ! grep -q colour /etc/pvrdma/*\n'))
    unpatched.define(unpatched.virt_install('kept', '--graphics', 'none'))
    before = unpatched.virsh('dumpxml', 'kept')
    unpatched.tool('--server', 'kept')
    unpatched.tool('--set', 'mtu=9000', 'kept')
    domain = etree.fromstring(unpatched.virsh('dumpxml', 'kept'))
    _, mac = domain.xpath('devices/interface/mac/@address')
    assert f'OPTIONS="mac={mac} mtu=9000"' in settings.read_text()
    assert 'does not start' in refusal('--set', 'colour=red')

    domain.remove(domain.find('uuid'))
    domain.find('name').text = 'clone'
    unpatched.define(etree.tostring(domain))
    unpatched.tool('clone')
    assert 'kept.rdma0' not in unpatched.virsh('dumpxml', 'clone')
    unpatched.tool('--remove', 'clone')
    assert list(folder.iterdir()) == [settings]
    unpatched.tool('--remove', 'kept')
    assert unpatched.virsh('dumpxml', 'kept') == before
    assert not list(folder.iterdir())

    unpatched.virsh('start', '--paused', 'kept')
    unpatched.tool('--server', 'kept')
    assert 'shut it down' in refusal('--set', 'mtu=9000')
    unpatched.virsh('destroy', 'kept')


@pytest.mark.full
def test_add_change_and_remove(libvirt):
    name = "Zoë's vm, 1"

    def sources():
        return etree.fromstring(libvirt.virsh('dumpxml', name)).xpath(
            'devices/interface/source/@network')

    def subnet(network):
        return etree.fromstring(libvirt.virsh('net-dumpxml', network)).xpath(
            'string(ip/@address)').rpartition('.')[0]

    libvirt.define(libvirt.virt_install('plain', '--graphics', 'none').replace(
        '<name>plain<', f'<name>{name}<'))
    before = libvirt.virsh('dumpxml', name)
    assert 'no network absent' in libvirt.tool('--network', 'absent', name,
                                               status=1).stderr
    assert 'pvrdma,id=rdma0' in libvirt.tool('--dry-run', name).stdout
    assert libvirt.virsh('dumpxml', name) == before

    libvirt.run('ip route add 192.168.233.0/24 dev lo')
    assert 'warning' in libvirt.tool('--emulator', OUR_QEMU, '--network',
                                     'default', name).stderr
    libvirt.tool('--network', 'pvrdma', '--set', 'pkeys=0xffff:0x8001', name)
    # A file's run makes the network too.
    libvirt.define(libvirt.tool(
        '--id', 'rdma1', '-', stdin=libvirt.virsh('dumpxml', name)).stdout)
    assert sources() == ['default', 'pvrdma', 'pvrdma1']
    assert [subnet('pvrdma'), subnet('pvrdma1')] == ['192.168.232',
                                                     '192.168.234']
    libvirt.virsh('start', '--paused', name)
    assert [libvirt.monitor(name, 'qom-get', path=device, property='pkeys')
            for device in ('rdma0', 'rdma1')] == ['0xffff:0x8001', '']
    assert 'shut down' in libvirt.tool('--remove', name).stderr
    libvirt.virsh('destroy', name)
    assert sources() == ['default', 'pvrdma1']
    libvirt.tool('--remove', name)
    assert libvirt.virsh('dumpxml', name) == before


@pytest.mark.full
@pytest.mark.parametrize('example', ['netdev', 'fabric'])
def test_example_starts(libvirt, example):
    name = f'pvrdma-{example}'
    libvirt.put(IMAGES / f'{name}.raw', bytes(1 << 20))
    libvirt.define((ROOT / f'contrib/libvirt/examples/{example}.xml')
                   .read_text().replace('qcow2', 'raw').replace('kvm', 'qemu'))
    libvirt.tool(name)
    libvirt.virsh('start', '--paused', name)
    assert libvirt.monitor(name, 'qom-get', path='rdma0', property='realized')
    libvirt.virsh('destroy', name)


@pytest.mark.soak
@pytest.mark.parametrize('machine, firmware, graphics', itertools.product(
    ['q35', 'pc'], ['bios', 'uefi'], ['spice', 'vnc', 'none']))
def test_virt_install_domain_starts(packaged, machine, firmware, graphics):
    name = f'{machine}-{firmware}-{graphics}'
    xml = packaged.virt_install(
        name, '--machine', machine, '--graphics', graphics,
        *(['--boot', 'uefi'] if firmware == 'uefi' else []))
    assert ('<redirdev' in xml) == ('<vmport' in xml) == (graphics == 'spice')
    packaged.define(packaged.tool('--emulator', OUR_QEMU, '-',
                                  stdin=xml).stdout)
    packaged.virsh('start', '--paused', name)
    try:
        bus, = packaged.monitor(name, 'query-pci')
    finally:
        packaged.virsh('destroy', name)
    assert [(function['function'], function['id']['device'])
            for function in bus['devices'] if function['slot'] == 0x10
            ] == [(0, 0x07b0), (1, 0x0820)]
