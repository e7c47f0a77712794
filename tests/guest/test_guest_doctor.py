# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-guest doctor names each cause, in a guest that really has it."""

import re
import shlex

import pytest

from helpers import ROOT
from pvrdma_lab import Bridge, Cluster, GuestSpec, Share

SOURCE = ROOT / 'contrib/guest'
DOCTOR = '/tmp/guest/pvrdma-guest.in doctor'
SLOT = '/sys/bus/pci/devices/0000:00:10'
UNLOAD = 'modprobe -r vmw_pvrdma'
LOAD = 'modprobe vmw_pvrdma'
ADDRESS = 'ip link set eth0 up; ip address replace 10.77.0.1/24 dev eth0'
RELOAD = f'{UNLOAD}; {LOAD}; {ADDRESS}'
RIVAL = ('ip link add rival up type dummy; '
         'ip address add 10.77.0.99/24 dev rival')

# A kernel as Debian installs it, in place of the lab's.
DEBIAN_KERNEL = '''
    for folder in /sys/module /lib/modules /usr/src /boot /var/log; do
        mount -n -t tmpfs tmpfs $folder
    done
    release=$(uname -r)
    mkdir -p /lib/modules/$release/build
    cd /lib/modules/$release
    : >modules.order; : >build/Module.symvers
    : >/usr/src/linux-source-6.12.tar.xz
    printf 'kernel/%s.ko.xz:\\n' vmxnet3 ib_uverbs >modules.dep
'''


def findings(guest, command=DOCTOR):
    """Return the lines that are not ok, of which the status must agree."""
    result = guest.run(['unshare', '--mount', 'sh', '-ec', command],
                       check=False)
    print(result.output)
    assert not result.stderr and 'upgrades:' in result.stdout
    assert result.status == ('PROBLEM' in result.stdout)
    return [' '.join(entry.split()) for entry
            in re.split(r'\n(?=\S)', result.stdout)
            if not entry.startswith('ok')
            # The lab's kernel is no package's.
            and 'next kernel will get no driver' not in entry]


@pytest.mark.ours
def test_a_sound_guest(guests):
    guest, peer = guests.get('wire0', 'wire1')
    output = guest.run([SOURCE / 'pvrdma-guest.in', 'doctor', peer.ip]).stdout
    assert 'provider: ours' in output
    index = guest.devices[0].gid_index()
    assert f'{guest.ip} at GID index {index}' in output
    assert f'{peer.ip} answers packets of 1500 bytes on eth0' in output


@pytest.fixture(scope='module')
def cluster():
    with Cluster(Bridge()) as own:
        patient, _ = own.boot(GuestSpec(shares=[Share(SOURCE)]), GuestSpec())
        patient.run(['cp', '-r', SOURCE, '/tmp'])
        yield own


@pytest.fixture
def patient(cluster):
    return cluster.guests[0]


def case(name, finding, harm, cure='', prefix='', peer=''):
    """Mounts end with the doctor's run, and need no cure."""
    return pytest.param(f'{harm}\n{prefix} {DOCTOR} {peer}', finding, cure,
                        id=name)


@pytest.mark.full
@pytest.mark.parametrize('command, finding, cure', [
    case('no device', 'PROBLEM device: this machine has no',
         'mount -n -t tmpfs tmpfs /sys/bus/pci/devices'),
    case('not built', 'PROBLEM driver: .* run: pvrdma-guest build$',
         DEBIAN_KERNEL),
    case('no headers or source',
         r'PROBLEM driver: .* install linux-headers-6\S+ linux-source-6.12 ',
         DEBIAN_KERNEL + 'rm -r build /usr/src/*'),
    case('failed build', 'PROBLEM driver: vmw_pvrdma did not build',
         DEBIAN_KERNEL + 'mkdir /var/log/pvrdma-guest; '
         ': >/var/log/pvrdma-guest/$release.log'),
    case('no RDMA', 'PROBLEM driver: .* and ib_uverbs, .* another kernel',
         DEBIAN_KERNEL + 'sed -i /uverbs/d modules.dep'),
    case('packaged apart', 'PROBLEM driver: .* install linux-modules-extra-6',
         DEBIAN_KERNEL +
         'echo CONFIG_INFINIBAND_VMWARE_PVRDMA=m >/boot/config-$release'),
    case('kernel removed', 'PROBLEM driver: the modules of .* are gone',
         DEBIAN_KERNEL + 'rm modules.order'),
    case('newer kernel', 'warning upgrades: .* next boot: Linux 6.100.0 lacks'
         '.* linux-source-6.100 ', DEBIAN_KERNEL +
         'umount -n /sys/module; cp -r . ../6.100.0'),
    case('not loaded', 'PROBLEM driver: .* run: modprobe vmw_pvrdma$',
         UNLOAD, LOAD),
    case('blacklisted', 'PROBLEM driver: vmw_pvrdma is blacklisted',
         f'{UNLOAD}; mount -n -t tmpfs tmpfs /etc/modprobe.d; '
         'echo blacklist vmw_pvrdma >/etc/modprobe.d/x.conf', LOAD),
    case('no NIC', 'PROBLEM .* NIC: function 0 of its slot is no vmxnet3',
         f'{UNLOAD}; echo 1 >{SLOT}.0/remove; {LOAD}',
         f'echo 1 >/sys/bus/pci/rescan; {RELOAD}'),
    case('no NIC driver', 'PROBLEM .* NIC: .* run: modprobe vmxnet3',
         f'{UNLOAD} vmxnet3; {LOAD}', f'modprobe vmxnet3; {RELOAD}'),
    case('wrong order', 'PROBLEM .* name: vmw_pvrdma has not taken it',
         f'{UNLOAD} vmxnet3; {LOAD}; modprobe vmxnet3', RELOAD),
    case('namespace', 'PROBLEM .* NIC: .* another network namespace', '',
         prefix='unshare --net sh -ec ' + shlex.quote(
             'mount -n -t sysfs sysfs /sys; exec "$@"') + ' sh'),
    case('no rdma_ucm', 'PROBLEM .* files: .* modprobe rdma_ucm',
         'modprobe -r rdma_ucm', 'modprobe rdma_ucm'),
    case('no files', 'PROBLEM .* files: /dev/infiniband/uverbs0 is missing',
         'mount -n -t tmpfs tmpfs /dev/infiniband'),
    case('closed file', 'PROBLEM .* files: this user may not open .*uverbs0',
         'chmod 600 /dev/infiniband/uverbs0', 'chmod 666 /dev/infiniband/*',
         prefix='setpriv --reuid=65534'),
    case('no provider', 'PROBLEM .* provider: libibverbs cannot open it',
         'mount -n -t tmpfs tmpfs /etc/libibverbs.d; unset RDMAV_DRIVERS'),
    case('stock provider', 'warning .* provider: programs get the stock one',
         'export RDMAV_DRIVERS=vmw_pvrdma'),
    case('down', 'PROBLEM .* port: eth0 is down', 'ip link set eth0 down',
         ADDRESS),
    case('no address', 'PROBLEM .* addresses: eth0 has no IP address',
         'ip address flush dev eth0 scope global', ADDRESS),
    case('rival route', 'PROBLEM .* routes: eth0 shares 10.77.0.0/24 with '
         'rival, and the route',
         f'{RIVAL}; ip route prepend 10.77.0.0/24 dev rival',
         'ip link delete rival'),
    case('rival within', 'PROBLEM .* routes: eth0 shares 10.77.0.128/25 with',
         'ip link add rival up type dummy; '
         'ip address add 10.77.0.200/25 dev rival', 'ip link delete rival'),
    case('rival ARP', 'warning .* routes: .* rival, which also answers ARP',
         RIVAL, 'ip link delete rival'),
    case('peer elsewhere', 'PROBLEM peer: the route to 10.9.0.2 takes other',
         'ip link add other up type dummy; '
         'ip address add 10.9.0.1/24 dev other', 'ip link delete other',
         peer='10.9.0.2'),
    case('peer absent', 'PROBLEM peer: 10.77.0.77 does not answer', '',
         peer='10.77.0.77'),
    case('peer misspelt', 'PROBLEM peer: "a..b" is no address', '',
         peer='a..b'),
    case('no right to ping', 'warning peer: not checked', '', peer='10.77.0.2',
         prefix='setpriv --reuid=65534 --no-new-privs'),
    case('memlock', 'warning memlock: .* only 8192 KiB', 'ulimit -l 8192'),
])
def test_cause(patient, command, finding, cure):
    try:
        found, = findings(patient, command)
    finally:
        patient.run(['sh', '-ec', cure])
    assert re.match(finding, found)


@pytest.mark.full
def test_no_carrier(patient):
    patient.qmp('set_link', name='net0', up=False)
    try:
        found, = findings(patient)
    finally:
        patient.qmp('set_link', name='net0', up=True)
    assert 'port: the host has the link of eth0' in found


@pytest.mark.full
def test_small_mtu_on_the_way(cluster, patient):
    peer = cluster.guests[1]
    assert not findings(patient, f'{DOCTOR} {peer.ip}')
    cluster.network.run(['ip', 'link', 'set', peer.tap, 'mtu', 1300])
    found, = findings(patient, f'{DOCTOR} {peer.ip}')
    assert 'packets of 1500 bytes do not reach' in found


@pytest.mark.full
def test_signatures_enforced(patient):
    """This cannot be undone, so it comes last."""
    patient.run(f'{UNLOAD}; echo 1 >/sys/module/module/parameters/sig_enforce')
    assert 'Key was rejected' in patient.run(LOAD, check=False).stderr
    found, = findings(patient)
    assert 'mokutil --import' in found
