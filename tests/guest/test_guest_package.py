# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-guest, from its installation to its removal, on Debian's disks."""

import re
import shutil

import pytest

from disk_image import System, base_system
from helpers import ROOT
from pvrdma_lab import host

pytestmark = [pytest.mark.soak, pytest.mark.ours]

DRIVERS = '/etc/libibverbs.d/vmw_pvrdma.driver'
MEMLOCK = '/usr/lib/systemd/system.conf.d/10-pvrdma-memlock.conf'
# A login, a service, and a service of the user's.
LIMITS = '''
    su - user -c 'ulimit -l'
    systemd-run --quiet --pipe --uid=user sh -c 'ulimit -l'
    systemctl start user@1000
    su user -c 'XDG_RUNTIME_DIR=/run/user/1000 systemctl --user show --value \
        --property=DefaultLimitMEMLOCKSoft' | sed s/infinity/unlimited/
'''


@pytest.fixture(scope='module')
def package():
    host.run([ROOT / 'scripts/package', '--guest'])
    [built] = (ROOT / 'build/package').glob('pvrdma-guest_*.deb')
    return built


def kernels(system):
    return system.run('linux-version list | linux-version sort').split()


def builds(system):
    """By kernel, the version of its driver's source."""
    return {release: version for version, release in re.findall(
        r'pvrdma-guest/(\S+), (\S+), x86_64: installed',
        system.run('dkms status'))}


def source_version(system):
    return system.run("dpkg-query -Wf '${Version}' 'linux-source-*'")


def install(system, package, flavour):
    recipe, = re.findall(r'(?ms)^```ini\n(.*?)^```',
                         (ROOT / 'docs/guest-package.md').read_text())
    system.run('cat >/etc/systemd/network/10-rdma.network\n'
               'systemctl enable systemd-networkd',
               stdin=recipe.replace('10.0.0.1', '10.77.0.251').encode())
    system.run('cat >/root/guest.deb; apt-get update',
               stdin=package.read_bytes())
    plan = system.run('apt-get install -s --install-recommends '
                      '/root/guest.deb')
    assert f'Inst linux-headers-{flavour} ' in plan
    assert 'Inst linux-source ' in plan
    assert all(name.endswith('cloud-amd64') == (flavour == 'cloud-amd64')
               for name in re.findall(r'Inst (linux-image\S+)', plan))

    output = system.run('apt-get install -y /root/guest.deb /root/headers.deb')
    assert 'WARNING' not in output, output
    # Debian 12's apt has upgraded the source by now, and Debian 13's has not.
    assert builds(system) == {kernels(system)[0]: source_version(system)}


def check_rdma(machine, release, peer):
    assert machine.run('systemctl is-system-running --wait; uname -r'
                       ).split() == ['running', release]
    report = machine.run('su - user -c "pvrdma-guest doctor"')
    print(report)
    assert all(line.startswith('ok') for line in report.splitlines())
    assert machine.run(LIMITS).split() == ['unlimited'] * 3
    with peer.serve(['rping', '-s', '-V', '-C', 10]) as server:
        machine.run(f'su - user -c "rping -c -V -C 10 -a {peer.ip}"')
        server.wait()
    # The stock provider lacks -N, and 8 MiB is the kernel's default limit.
    pingpong = f'ibv_rc_pingpong -N -c -n 1 -s {16 << 20} -g '
    index = re.search(r'GID index (\d+)', report)[1]
    with peer.serve(f'{pingpong} {peer.devices[0].gid_index()}') as server:
        machine.run('systemd-run --quiet --pipe --uid=user '
                    f'{pingpong} {index} {peer.ip}')
        server.wait()


def check_that_no_reboot_is_needed(machine):
    report = machine.run(f'''
        rm {MEMLOCK}; systemctl daemon-reload; modprobe -r vmw_pvrdma
        pvrdma-guest doctor''', status=1)
    assert 'warning  memlock: services can register only' in report
    report = machine.run('dpkg -i /root/guest.deb; pvrdma-guest doctor')
    assert 'services can register all memory' in report
    assert machine.run(f'grep -c libpvrdma {DRIVERS}') == '1\n'


def upgrade(system):
    output = system.run('apt-get dist-upgrade -y')
    assert 'WARNING: ' not in output, output
    old, new = kernels(system)
    source = source_version(system)
    assert builds(system) == {old: source, new: source}
    assert system.run('ls -d /usr/src/pvrdma*').split() == [
        f'/usr/src/pvrdma-guest-{source}']
    assert not system.run('pvrdma-guest build')


def check_a_failed_build(system):
    old, new = kernels(system)
    source = builds(system)[new]
    output = system.run(f'''
        dkms remove pvrdma-guest/{source} -k {new}
        echo '$(error spoilt)' >/usr/src/pvrdma-guest-{source}/Kbuild
        apt-get install -y --reinstall linux-headers-{new}''')
    assert f'WARNING: vmw_pvrdma did not build for Linux {new}' in output
    assert not system.run('dpkg --audit')
    assert 'spoilt' in system.run(f'cat /var/log/pvrdma-guest/{new}.log')
    assert builds(system) == {old: source}
    system.run('pvrdma-guest build', status=1)


def check_a_kernel_with_its_own_driver(system):
    new = kernels(system)[1]
    index = f'/lib/modules/{new}/modules.builtin'
    assert not system.run(f'''
        echo kernel/drivers/infiniband/hw/vmw_pvrdma/vmw_pvrdma.ko >>{index}
        pvrdma-guest build
        sed -i '$d' {index}''')


def remove(system):
    system.run('apt-get remove -y pvrdma-guest')
    assert system.run(f'cat {DRIVERS}') == 'driver vmw_pvrdma\n'
    assert not system.run('dkms status; find /usr /var/lib/dkms /etc/security '
                          '-name "*pvrdma-guest*" -o -name "*pvrdma-m*" '
                          '-o -name "vmw_pvrdma.ko*"')


@pytest.mark.parametrize('suite, flavour', [('bookworm', 'amd64'),
                                            ('trixie', 'cloud-amd64')])
def test_life_cycle(package, guests, bridge, tmp_path, suite, flavour):
    system = System(base_system(suite, flavour), tmp_path)
    peer, = guests.get('wire0')
    install(system, package, flavour)
    old, = kernels(system)
    with system.boot(bridge, old) as machine:
        check_rdma(machine, old, peer)
        check_that_no_reboot_is_needed(machine)

    upgrade(system)
    new = kernels(system)[1]
    with system.boot(bridge, new) as machine:
        check_rdma(machine, new, peer)

    check_a_failed_build(system)
    check_a_kernel_with_its_own_driver(system)
    remove(system)
    with system.boot(bridge, old) as machine:
        assert machine.run('systemctl is-system-running --wait') == 'running\n'
        assert 'unlimited' not in machine.run(LIMITS)
        machine.run('modprobe vmw_pvrdma', status=1)
    shutil.rmtree(tmp_path / 'upper')
