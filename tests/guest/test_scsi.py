# SPDX-License-Identifier: GPL-2.0-or-later
"""SCSI by iSER and by SRP: the kernel's initiators against its target, LIO."""

import contextlib

import pytest

from helpers import MIB, paths
from packages import unpacked
from pvrdma_lab import wait_until

pytestmark = pytest.mark.full

SIZE = 8 * MIB
IMAGE = '/tmp/scsi-image'
LIO = '/sys/kernel/config/target'
BACKSTORE = f'{LIO}/core/fileio_0/disk'
IQN = 'iqn.2025-01.org.example:disk'
SRP_PORT = 5555


@contextlib.contextmanager
def between(guest, set_up, take_down, **options):
    guest.run(f'set -e\n{set_up}', **options)
    try:
        yield
    finally:
        guest.run(f'set -e\n{take_down}', **options)


def backstore(guest):
    return between(guest, f'''
        modprobe target_core_file
        [ -d {LIO} ] || mount -t configfs none /sys/kernel/config
        head -c {SIZE} /dev/urandom >{IMAGE}
        mkdir -p {BACKSTORE}
        echo fd_dev_name={IMAGE},fd_dev_size={SIZE},fd_buffered_io=1 \\
            >{BACKSTORE}/control
        echo 1 >{BACKSTORE}/enable''', f'''
        rmdir {BACKSTORE} {LIO}/core/fileio_0
        rm {IMAGE}''')


def iser_target(server):
    group = f'{LIO}/iscsi/{IQN}/tpgt_1'
    return between(server.guest, f'''
        modprobe ib_isert
        mkdir -p {group}/lun/lun_0 {group}/np/{server.ip}:3260
        cd {group}
        ln -s {BACKSTORE} lun/lun_0/disk
        echo 1 >np/{server.ip}:3260/iser
        echo 0 >attrib/authentication
        echo 1 >attrib/generate_node_acls
        echo 0 >attrib/demo_mode_write_protect
        echo 1 >enable''', f'''
        echo 0 >{group}/enable
        rm {group}/lun/lun_0/disk
        rmdir {group}/np/* {group}/lun/lun_0 {group} {LIO}/iscsi/{IQN}''')


@contextlib.contextmanager
def iser_session(guest, server):
    # Debian 13 calls the last one libisns0t64.
    env = unpacked('open-iscsi', 'open-iscsi', 'libopeniscsiusr',
                   '?name(^libisns0)?not(?virtual)')
    node = f'iscsiadm -m node -T {IQN} -p {server.ip} -I iser'
    guest.run('''set -e
        modprobe --all ib_iser sd_mod
        mkdir -p /run/lock/iscsi
        : >/etc/iscsi/iscsid.conf''')
    with guest.spawn(['iscsid', '--foreground'], env=env):
        wait_until(lambda: '@ISCSIADM' in guest.read('/proc/net/unix'),
                   'iscsid to listen')
        with between(guest, f'{node} -o new; {node} --login',
                     f'{node} --logout; {node} -o delete', env=env):
            yield


def srp_target(server):
    gid = server.guest.read(f'{server.guest.devices[0].port_path}/gids/0')
    port = f'{LIO}/srpt/{gid.strip().split(":", 4)[4]}'
    group = f'{port}/tpgt_1'
    # ib_srpt names an initiator by the address that it has connected to.
    access = f'{group}/acls/{server.ip}'
    return between(server.guest, f'''
        modprobe ib_srpt
        mkdir -p {group}/lun/lun_0 {access}/lun_0
        echo {SRP_PORT} >{LIO}/srpt/discovery_auth/rdma_cm_port
        ln -s {BACKSTORE} {group}/lun/lun_0/disk
        ln -s {group}/lun/lun_0 {access}/lun_0/disk
        echo 1 >{group}/enable''', f'''
        echo 0 >{group}/enable
        rm {access}/lun_0/disk {group}/lun/lun_0/disk
        rmdir {access}/lun_0 {access} {group}/lun/lun_0 {group} {port} \\
            {LIO}/srpt
        rmmod ib_srpt''')


def srp_session(client, server):
    guid = server.guest.read('/sys/module/ib_srpt/parameters/'
                             'srpt_service_guid').strip().removeprefix('0x')
    return between(client.guest, f'''
        modprobe --all ib_srp sd_mod
        echo id_ext={guid},ioc_guid={guid},dest={server.ip}:{SRP_PORT} \\
            >/sys/class/infiniband_srp/srp-{client.device}-1/add_target''', '''
        echo 1 | tee /sys/class/srp_remote_ports/*/delete
        rmmod ib_srp''')


def check_disk(path):
    server, client = path.server.guest, path.client.guest
    disk = wait_until(lambda: client.run(
        'for disk in /dev/sd?; do [ -b $disk ] && echo $disk; done',
        check=False).stdout.strip(), 'the disk')

    def common_digest():
        with path.carries(SIZE):
            read = client.run(f'dd if={disk} iflag=direct bs=1M | md5sum')
        assert read.stdout == server.run(f'md5sum <{IMAGE}').stdout
        return read.stdout

    before = common_digest()
    # Small writes go inside the command, and the target READs large ones.
    with path.carries(SIZE):
        client.run(['fio', '--name=verify', f'--filename={disk}', '--thread',
                    '--direct=1', '--ioengine=libaio', '--iodepth=16',
                    '--rw=randwrite', '--bssplit=512/30:4k/30:33k/30:512k/10',
                    '--verify=crc32c', '--verify_fatal=1',
                    '--verify_state_save=0'])
    assert common_digest() != before


@paths('fabric', 'to-rxe', 'from-rxe')
def test_iser(path):
    with backstore(path.server.guest), iser_target(path.server), \
            iser_session(path.client.guest, path.server):
        check_disk(path)


@paths('fabric', 'to-rxe', 'from-rxe')
def test_srp(path):
    with backstore(path.server.guest), srp_target(path.server), \
            srp_session(path.client, path.server):
        check_disk(path)
