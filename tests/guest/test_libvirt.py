# SPDX-License-Identifier: GPL-2.0-or-later
"""A real libvirt runs the example domains."""

import contextlib
import json
import re
import shlex
import socket
import subprocess
from xml.etree import ElementTree

import pytest

from helpers import ROOT
from pvrdma_lab import Bridge, Cluster, GuestSpec
from pvrdma_lab.agent import Agent
from pvrdma_lab.guest import Guest
from pvrdma_lab.qemu import KERNEL_ARGS

pytestmark = pytest.mark.full

EXAMPLES = ROOT / 'contrib/libvirt/examples'
TIME_LIMIT = 600
# No capabilities, but our own files stay within reach.
AS_NOBODY = ['unshare', '--map-user=nobody', '--map-group=nogroup']


class Libvirt:
    """libvirt's QEMU driver, embedded in virsh and with no privilege.

    One virsh runs all commands: a new one would race with its own
    reconnection to the domains.
    """

    def __init__(self, cluster):
        self.cluster = cluster
        root = cluster.folder / 'libvirt'
        (root / 'etc').mkdir(parents=True)
        (root / 'etc/qemu.conf').write_text('stdio_handler = "file"\n')
        self._virsh = cluster.network.popen(
            [*AS_NOBODY, 'env', f'HOME={root}', 'TERM=dumb', 'COLUMNS=4096',
             'timeout', TIME_LIMIT, 'virsh', '-q', '-c',
             f'qemu:///embed?root={root}'],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT)
        self._await_prompt()

    def _await_prompt(self):
        output = '\n'
        while not output.endswith('\nvirsh # '):
            more = self._virsh.stdout.read1().decode()
            assert more, f'virsh ended:{output}'
            output += more
        assert '\nerror: ' not in output, output
        return output

    def __call__(self, *words):
        self._virsh.stdin.write(f'{shlex.join(map(str, words))}\n'.encode())
        self._virsh.stdin.flush()
        return self._await_prompt()

    def close(self):
        self._virsh.communicate(b'quit\n')


class Domain(Guest):
    """A guest that libvirt starts from an example."""

    def __init__(self, libvirt, example, index):
        self._libvirt = libvirt
        self._example = example
        super().__init__(libvirt.cluster.site,
                         GuestSpec(programs=['ibv_rc_pingpong']), index, {})

    def _xml(self):
        """Fill in what any user must: name, emulator, system and network."""
        site = self.site
        domain = ElementTree.fromstring(
            (EXAMPLES / f'{self._example}.xml').read_text().replace(
                '/var/lib/libvirt/pvrdma-fabric', str(site.fabric)))
        domain.set('type', 'kvm' if site.accelerator == 'kvm' else 'qemu')
        domain.find('name').text = self.name
        for tag, text in (('kernel', site.image.kernel),
                          ('initrd', self.folder / 'initramfs'),
                          ('cmdline', KERNEL_ARGS)):
            ElementTree.SubElement(domain.find('os'), tag).text = str(text)

        devices = domain.find('devices')
        devices.find('emulator').text = str(site.qemu)
        nic = devices.find('interface')
        nic.set('type', 'ethernet')
        nic.remove(nic.find('source'))
        ElementTree.SubElement(nic, 'target', dev=self.name, managed='no')
        devices.remove(devices.find('disk'))
        devices.remove(devices.find('console'))
        devices.extend(ElementTree.fromstring(f'''<more>
            <serial type="file"><source path="{self.folder}/console.log"/>
            </serial>
            <channel type="unix">
              <source mode="connect" path="{self.folder}/agent"/>
              <target type="virtio" name="agent"/>
            </channel></more>'''))
        return ElementTree.tostring(domain)

    def _launch(self):
        self.site.network.run(
            f'ip tuntap add {self.name} mode tap user $(id -u) && '
            f'ip link set {self.name} master {Bridge.name} up')
        file = self.folder / 'domain.xml'
        file.write_bytes(self._xml())
        with socket.create_server(str(self.folder / 'agent'),
                                  family=socket.AF_UNIX) as listener:
            self._libvirt('create', '--validate', file)
            self.agent = Agent(listener.accept()[0], lambda: 'it ended')
        self._boots = 0
        self._destroyed = False

    def kill(self):
        if not self._destroyed:
            self._destroyed = True
            self._libvirt('destroy', self.name)

    def qmp(self, command, **arguments):
        output = self._libvirt('qemu-monitor-command', self.name, json.dumps(
            {'execute': command, 'arguments': arguments}))
        return json.loads(re.search(r'\{"return".*', output)[0])['return']


@pytest.fixture(scope='module')
def libvirt():
    with Cluster(Bridge()) as cluster, \
            contextlib.closing(Libvirt(cluster)) as driver:
        yield driver


@pytest.mark.parametrize('example', ['netdev', 'fabric'])
def test_pingpong_between_domains(libvirt, example):
    messages, size = 500, 4096
    first = 0 if example == 'netdev' else 2

    def pingpong(domain):
        return ['ibv_rc_pingpong', '-c', '-e', '-g', domain.gid_index(),
                '-n', messages, '-s', size]

    with contextlib.ExitStack() as stack:
        domains = []
        for index in (first, first + 1):
            domains.append(Domain(libvirt, example, index))
            stack.callback(domains[-1].kill)
        for domain in domains:
            domain.wait_ready()
        server, client = domains
        with server.serve(pingpong(server)) as listener:
            output = client.run([*pingpong(client), server.ip]).output
            output += listener.wait().output
        assert output.count(f'{messages} iters in') == 2
        assert 'invalid data' not in output
        # The first few messages take the wire while fabric peers meet.
        assert client.counters()[f'tx-{example}-bytes'] > messages * size / 2
