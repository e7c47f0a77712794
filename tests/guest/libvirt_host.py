# SPDX-License-Identifier: GPL-2.0-or-later
"""A host with libvirt's system daemon, and domains from virt-install.

The host is a set of namespaces, whose system folders are overlays in memory.
"""

import json
import shlex
import socket
import subprocess
from pathlib import Path

from helpers import BIN, ROOT
from pvrdma_lab import GuestSpec, host, wait_until
from pvrdma_lab.agent import Agent
from pvrdma_lab.guest import BOOT_TIMEOUT, Guest
from pvrdma_lab.qemu import KERNEL_ARGS

TOOL = ROOT / 'contrib/libvirt/pvrdma_libvirt.py'
OUR_QEMU = '/usr/bin/qemu-system-x86_64-pvrdma'
OWN_QEMU = '/usr/bin/qemu-system-x86_64'
FABRIC = '/var/lib/libvirt/pvrdma-fabric'
IMAGES = Path('/var/lib/libvirt/images')
DEFAULT_NETWORK = '''<network><name>default</name><forward/><bridge stp="off"/>
    <ip address="192.168.122.1" prefix="24"/></network>'''
# What libvirt-daemon-system would do, which would also start a daemon here.
INSTALL_LIBVIRT = f'''
grep -q ^libvirt-qemu: /etc/passwd || useradd --system -U libvirt-qemu
mkdir -p {IMAGES} /var/lib/libvirt/qemu/nvram /var/log/libvirt/qemu
echo 'stdio_handler = "file"' >>/etc/libvirt/qemu.conf
echo 'auth_unix_rw = "none"' >/etc/libvirt/libvirtd.conf
'''

_ISOLATE = '''set -e
mount -t tmpfs -o mode=755 tmpfs /run
mount -t sysfs sysfs /sys
for folder in /etc /usr/bin /var/cache /var/lib /var/log; do
    changes=/run/changes$folder
    mkdir -p $changes/upper $changes/work
    mount -t overlay overlay $folder \\
        -o lowerdir=$folder,upperdir=$changes/upper,workdir=$changes/work
done
for folder in /etc/libvirt /etc/pvrdma /var/lib/libvirt /var/cache/libvirt; do
    mkdir -p $folder
    mount -t tmpfs -o mode=755 tmpfs $folder
done
# With a KVM that QEMU's user cannot open, libvirt probes QEMU at each step.
install -m 0 /dev/null /run/no-kvm
[ ! -e /dev/kvm ] || mount --bind /run/no-kvm /dev/kvm
echo 'namespaces = []' >/etc/libvirt/qemu.conf
echo 'cgroup_controllers = []' >>/etc/libvirt/qemu.conf
ip link set lo up
'''
_LEASE = '''#!/bin/sh
if [ "$1" = bound ]; then
    ip address add $ip/$mask dev $interface
    echo "lease $ip router=$router dns=$dns"
fi
'''


def qemu_from(script):
    return Path(host.run([ROOT / 'scripts/lib' / script],
                         timeout=3000).splitlines()[-1])


class Host:
    """*own_qemu* stands for the distribution's, and *our_qemu* for ours."""

    def __init__(self, cluster, own_qemu, our_qemu):
        self.cluster = cluster
        # QEMU's user may not reach the folders where they were built.
        script = _ISOLATE + INSTALL_LIBVIRT
        for name, qemu in ((OWN_QEMU, own_qemu), (OUR_QEMU, our_qemu)):
            place = f'/run/{Path(name).name}'
            script += shlex.join(['mount', '--mkdir', '--bind',
                                  str(qemu.parent), place])
            script += f'\nln -sf {place}/{qemu.name} {name}\n'
        # As process 1, the shell reaps orphans while it waits for cat.
        script += 'libvirtd --daemon; echo; cat; exit'
        self._holder = host.start(
            ['unshare', '--net', '--mount', '--mount-proc', '--pid', '--fork',
             '--kill-child', 'sh', '-c', script],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), 'libvirtd did not start'
        self.virsh('net-create', self.put('/run/default.xml', DEFAULT_NETWORK))

    def close(self):
        self._holder.communicate()

    def path(self, path):
        """One of its files, as seen from here."""
        return Path(f'/proc/{self._holder.pid}/root{path}')

    def put(self, path, content):
        self.path(path).write_bytes(
            content.encode() if isinstance(content, str) else content)
        return path

    def wrap(self, command):
        spaces = f'/proc/{self._holder.pid}/ns'
        return ['nsenter', f'--net={spaces}/net', f'--mount={spaces}/mnt',
                f'--pid={spaces}/pid_for_children', 'env', '-i',
                f'PATH=/run/bin:{BIN}:{host.SYSTEM_PATH}', 'HOME=/run',
                'LANG=C.UTF-8', *host.to_argv(command)]

    def run(self, command, stdin=''):
        return host.run(self.wrap(command), stdin=stdin)

    def virsh(self, *words):
        return self.run(['virsh', '--quiet', *words]).strip()

    def tool(self, *words, stdin='', status=0):
        result = subprocess.run(self.wrap([TOOL, *words]), input=stdin,
                                capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result

    def virt_install(self, name, *options):
        """Return a domain, with a disk and a virtio NIC on "default"."""
        disk = self.put(IMAGES / f'{name}.img', bytes(1 << 20))
        return self.run([
            'virt-install', '--print-xml', '--name', name, '--import',
            '--osinfo', 'debian11', '--memory', 512, '--vcpus', 1,
            '--virt-type', 'qemu', '--disk', f'{disk},format=raw',
            '--network', 'network=default,model=virtio', *options])

    def define(self, xml):
        self.virsh('define', '--validate', self.put('/run/domain.xml', xml))

    def monitor(self, name, command, **arguments):
        return json.loads(self.virsh('qemu-monitor-command', name, json.dumps(
            {'execute': command, 'arguments': arguments})))['return']


class Domain(Guest):
    """A defined domain that boots the lab's kernel. eth0 is its virtio NIC."""

    def __init__(self, libvirt, name, index):
        self.host = libvirt
        super().__init__(libvirt.cluster.site, GuestSpec(
            name=name, programs=['busybox', 'rping'], modules=['virtio_net']),
            index, {})

    def _launch(self):
        kernel, initrd = (
            self.host.put(IMAGES / f'{self.name}.{file.name}',
                          file.read_bytes())
            for file in (self.site.image.kernel, self.folder / 'initramfs'))
        self.host.define(self.host.virt_install(
            self.name, '--graphics', 'none', '--boot',
            f'kernel={kernel},initrd={initrd},kernel_args="{KERNEL_ARGS}"',
            '--channel', f'unix,mode=bind,path={self._socket},'
            'target.type=virtio,target.name=agent'))

    @property
    def _socket(self):
        return f'/var/lib/libvirt/qemu/{self.name}.agent'

    def start(self):
        self.host.virsh('start', '--paused', self.name)
        channel = socket.socket(socket.AF_UNIX)
        channel.connect(str(self.host.path(self._socket)))
        self.agent = Agent(channel, lambda: self.host.path(
            f'/var/log/libvirt/qemu/{self.name}.log').read_text()[-2000:])
        self.host.virsh('resume', self.name)

    def kill(self):
        self.host.virsh('destroy', self.name)

    def join_networks(self):
        """As a distribution would: no sysctl, and DHCP on the vmxnet3."""
        self.agent.wait_for_boot(1, BOOT_TIMEOUT)
        self.write('/tmp/lease', _LEASE)
        *_, self.ip, router, dns = self.run(f'''set -e
            modprobe --all virtio_net vmxnet3 vmw_pvrdma rdma_ucm
            ip address add 192.168.122.{self.index + 2}/24 dev eth0
            ip link set eth0 up
            ip route add default via 192.168.122.1
            ip link set eth1 up
            busybox chmod +x /tmp/lease
            busybox udhcpc -n -q -t 20 -i eth1 -s /tmp/lease
            ''').stdout.split()
        assert (router, dns) == ('router=', 'dns=')
        wait_until(self.devices[0].port_active, f'the port of {self.name}')
        self.gid_index(self.ip)
