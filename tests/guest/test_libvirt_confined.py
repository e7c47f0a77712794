# SPDX-License-Identifier: GPL-2.0-or-later
"""The AppArmor rules and the server's service, in a guest that is the host.

It has Debian's own profiles, libvirt's daemon, systemd, rxe and KVM.
"""

import json
import re
import shlex

import pytest

from helpers import BIN, ROOT
from libvirt_host import (FABRIC, IMAGES, INSTALL_LIBVIRT, OUR_QEMU, OWN_QEMU,
                          TOOL, qemu_from)
from pvrdma_lab import Cluster, GuestSpec, Share, host, qemu, wait_until
from pvrdma_lab.image import initramfs

pytestmark = pytest.mark.soak

SLOW = 600
ODD_FOLDER = '''/srv/Zoë's "a,b" $x\\[1]'''
RULES = '/etc/apparmor.d/abstractions/libvirt-qemu.d'
UNITS = '/usr/lib/systemd/system'

# The client cannot reach the server's address before the server listens.
INIT = '''
mount --mkdir -t proc proc /proc
mount --mkdir -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
modprobe --all vmxnet3 vmw_pvrdma rdma_ucm
ip link set eth0 up
if [ $1 = -s ]; then
    rping -s -V -C 200 -S 16384 &
    until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
    ip address add 10.9.0.1/24 dev eth0
    wait $!
else
    ip address add 10.9.0.2/24 dev eth0
    until ping -q -c 1 -W 1 10.9.0.1 >/dev/null; do :; done
    rping -c -V -C 200 -S 16384 -a 10.9.0.1
fi
echo rping ended with $?
sleep 3600
'''


def domain(name, emulator, arguments=''):
    return f'''<domain type="kvm"><name>{name}</name>
        <memory unit="MiB">384</memory><features><acpi/></features>
        <os><type machine="pc">hvm</type><kernel>{IMAGES}/kernel</kernel>
          <initrd>{IMAGES}/initramfs</initrd><cmdline>{qemu.KERNEL_ARGS}
            loglevel=3 rdinit=/bin/sh -- {arguments}</cmdline></os>
        <devices><emulator>{emulator}</emulator>
          <controller type="usb" model="none"/><memballoon model="none"/>
          <serial type="file"><source path="{IMAGES}/{name}.log"/></serial>
        </devices></domain>'''.replace('\n', '')


def install_files(cluster, own_qemu):
    """Return the script that does what Debian's packages and ours would."""
    folder, image = cluster.folder, cluster.site.image
    host.run('apt-get download apparmor libvirt-daemon-system && '
             'for deb in *.deb; do dpkg-deb --extract $deb debs; done',
             cwd=folder)
    (folder / 'init').write_text(INIT)
    (folder / 'initramfs').write_bytes(
        image.initramfs.read_bytes() + initramfs.build_root(
            ['rping'], host.SYSTEM_PATH, [folder / 'init'], image.modules,
            GuestSpec().all_modules))
    source, cache, built, kernel, own = (shlex.quote(str(path)) for path in (
        ROOT / 'contrib', folder, cluster.site.qemu, image.kernel,
        own_qemu.parent))
    return f'''{INSTALL_LIBVIRT}
cp -r {cache}/debs/etc/apparmor* /etc
cp -r {cache}/debs/usr/share/apparmor-features /usr/share
find {cache}/debs -name apparmor_parser -type f -exec cp {{}} /usr/sbin ';'
mkdir -p /etc/apparmor.d/local/abstractions {RULES}
touch /etc/apparmor.d/local/usr.sbin.libvirtd \\
    /etc/apparmor.d/local/abstractions/libvirt-qemu
cp {source}/libvirt/apparmor/pvrdma {RULES}
cp {shlex.quote(str(BIN))}/pvrdma-server /usr/bin
cp {built} {OUR_QEMU}
cp {kernel} {IMAGES}/kernel
cp {cache}/initramfs {IMAGES}

# Debian's QEMU is not installed, but runs from a script.
mount --mkdir --bind {own} /run/own
echo '/run/own/** rmix, /usr/bin/{{dirname,readlink}} rmix,' >{RULES}/own
printf '#!/bin/sh\\nexec /run/own/{own_qemu.name} "$@"\\n' >{OWN_QEMU}
chmod +x {OWN_QEMU}

# systemd gets no unit but the journal and ours.
cp {UNITS}/systemd-journald.s* /tmp
for folder in {UNITS} {UNITS}-generators /etc/systemd/system; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
cp /tmp/systemd-journald.s* {UNITS}
for target in sysinit basic multi-user; do
    printf '%s\\n' '[Unit]' DefaultDependencies=no \\
        Wants=systemd-journald.service >{UNITS}/$target.target
done
sed s,@bindir@,/usr/bin, {source}/vfio-user/pvrdma-server@.service.in \\
    >{UNITS}/pvrdma-server@.service
'''


START = '''
mount -t securityfs securityfs /sys/kernel/security
echo 0 >/proc/sys/kernel/printk_ratelimit
apparmor_parser --add /etc/apparmor.d/usr.sbin.libvirtd
modprobe kvm_amd || modprobe kvm_intel
modprobe -r rdma_ucm rdma_cm ib_cm
chmod 666 /dev/kvm /dev/infiniband/uverbs0
echo 'cgroup_device_acl = ["/dev/null", "/dev/full", "/dev/zero", "/dev/kvm",
    "/dev/random", "/dev/urandom", "/dev/ptmx", "/dev/infiniband/uverbs0"]' \\
    >>/etc/libvirt/qemu.conf
ip link add br0 up type bridge
# See nesting.launch_inside() for why no domain gets the first CPU.
taskset -c 1-2 libvirtd --daemon
'''


class ConfinedHost:
    def __init__(self, cluster):
        script = install_files(cluster, qemu_from('distribution-qemu'))
        self.init = cluster.folder / 'init'
        self.guest, = cluster.boot(GuestSpec(
            'rxe', name='host', memory=4096, cpus=3, stock=True,
            modules=['ib_umad', 'tun', 'bridge'],
            kernel_args=['lsm=capability,apparmor'],
            shares=[Share(ROOT), Share(cluster.folder)]))
        self.run(f'set -e\n{script}{START}')
        self.guest.spawn(
            'echo $$ >/run/holder; exec unshare --pid --fork --mount-proc '
            '/lib/systemd/systemd --unit=multi-user.target',
            env={'container': 'lab'})
        self.guest.serve([BIN / 'rdmacm-mux', '-d', 'rxe0', '-s',
                          '/run/rdmacm-mux', '--group=libvirt-qemu'],
                         output='listening at')

    def run(self, command, **options):
        return self.guest.run(command, timeout=SLOW, **options)

    def run_under_systemd(self, *words, **options):
        """It listens only to processes of its own namespace."""
        wait_until(lambda: not self.run('test -S /run/systemd/private',
                                        check=False).status, 'systemd', SLOW)
        holder = f'/proc/{self.guest.read("/run/holder").strip()}'
        return self.run(['nsenter', f'--pid={holder}/ns/pid_for_children',
                         f'--mount={holder}/ns/mnt', f'--root={holder}/root',
                         *words], **options)

    def define(self, xml, *runs):
        """The tool's runs are quicker out here."""
        for options in runs:
            xml = host.run([TOOL, '--offline', '--bridge', 'br0', *options,
                            '-'], stdin=xml)
        self.run('virsh define /dev/stdin', stdin=xml)

    def label_of(self, name):
        pid = self.guest.read(f'/run/libvirt/qemu/{name}.pid')
        return self.guest.read(f'/proc/{pid}/attr/current')

    def denials(self):
        return re.findall(r'"DENIED".*', self.run('dmesg -c').stdout)


@pytest.fixture(scope='module')
def confined():
    with pytest.MonkeyPatch.context() as patch, Cluster() as cluster:
        # Denials are logged by the audit subsystem.
        patch.setattr(qemu, 'KERNEL_ARGS',
                      qemu.KERNEL_ARGS.replace('audit=0', ''))
        yield ConfinedHost(cluster)


def test_fabric_and_host_device(confined):
    fabric = ['--fabric', FABRIC, '--set', 'fabric-share-ram=on']
    confined.define(domain('client', OUR_QEMU, f'{confined.init} -c'), fabric)
    confined.define(
        domain('server', OUR_QEMU, f'{confined.init} -s'), fabric,
        ['--id', 'rdma1', '--fabric', ODD_FOLDER],
        ['--id', 'rdma2', '--ibdev', 'rxe0', '--set', 'gid-subnet=10.77.0.99',
         '--mux', '/run/rdmacm-mux-rxe0-1'])
    # The tool adds the rules that are missing, and makes the folders.
    confined.run([TOOL, 'server'])
    assert FABRIC not in confined.guest.read(f'{RULES}/pvrdma-local')
    confined.run('virsh start server && virsh start client')
    assert re.fullmatch(r'libvirt-\S+ \(enforce\)\n',
                        confined.label_of('server'))
    for name in 'client', 'server':
        assert wait_until(
            lambda: re.search(r'rping ended with (\d+)\s',
                              confined.guest.read(f'{IMAGES}/{name}.log')),
            f'rping in {name}', SLOW)[1] == '0'
    counters = json.loads(confined.run([
        'virsh', 'qemu-monitor-command', 'server', json.dumps({
            'execute': 'qom-get',
            'arguments': {'path': 'rdma0', 'property': 'counters'}})]).stdout)
    assert counters['return']['rx-one-copy-bytes']
    confined.run('virsh destroy server; virsh destroy client')
    assert confined.denials() == []

    confined.run(f'sed -i /pvrdma-fabric/d {RULES}/pvrdma')
    assert confined.run('virsh start client', check=False).status
    assert any(FABRIC in denial for denial in confined.denials())


def test_server_as_a_service(confined):
    unit, folder = 'pvrdma-server@own.rdma0', '/run/pvrdma/own.rdma0'
    run = confined.run_under_systemd
    confined.define(domain('own', OWN_QEMU))
    run(TOOL, '--server', '--bridge', 'br0', '--fabric', ODD_FOLDER, 'own')
    assert json.loads(
        run('pvrdma-server', '--get', 'fabric', folder).stdout) == ODD_FOLDER
    run('systemctl', 'is-enabled', unit)
    confined.run('virsh start --paused own')
    assert confined.label_of('own').endswith(' (enforce)\n')
    assert not [denial for denial in confined.denials() if 'pvrdma' in denial]
    confined.run('virsh destroy own')

    refusal = run(TOOL, '--set', 'mtu=1', 'own', check=False)
    assert refusal.status and 'mtu must be' in refusal.stderr
    run('systemctl', 'is-active', unit)

    refusal = run(TOOL, '--set', 'netdev=br0', 'own', check=False)
    assert refusal.status and 'CAP_NET_RAW' in refusal.stderr
    manual = (ROOT / 'contrib/vfio-user/pvrdma-server.1').read_text()
    run('install', '-D', '/dev/stdin',
        '/run/systemd/system/pvrdma-server@.service.d/override.conf',
        stdin=re.search(r'(?s)\[Unit\].*?\n(?=\.EE)',
                        manual.replace(r'\-', '-'))[0])
    run('systemctl', 'daemon-reload')
    run(TOOL, '--set', 'netdev=br0', 'own')
    assert run('pvrdma-server', '--get', 'netdev', folder).stdout == '"br0"\n'
    run(TOOL, '--remove', 'own')
    assert not confined.run('find /etc/pvrdma/ /etc/systemd/system /run/pvrdma'
                            ' -name "*own*"').stdout
