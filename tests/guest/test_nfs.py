# SPDX-License-Identifier: GPL-2.0-or-later
"""The kernel's NFS over RDMA, as client and as server."""

import contextlib

import pytest

from helpers import KIB, MIB
from packages import unpacked

pytestmark = pytest.mark.full

PORT = 20049
EXPORT = '/tmp/export'
MOUNT = '/tmp/mount'
# Inline messages, either side of their limit, and chunks with ragged ends.
SIZES = (1, 1000, 4 * KIB - 1, 4 * KIB + 1, 100_003, MIB, 2 * MIB + 5)
MANY_FILES = 300


@pytest.fixture(scope='module')
def nfs_utils():
    return unpacked('nfs-utils', 'nfs-common', 'nfs-kernel-server', 'rpcbind')


@contextlib.contextmanager
def export(guest, env):
    guest.run(f'''set -e
        modprobe --all nfsd rpcrdma
        id _rpc || echo _rpc:x:64111:65534::/run/rpcbind:/bin/false \\
            >>/etc/passwd
        mkdir -p {EXPORT} /var/lib/nfs /run/rpcbind
        mount -t tmpfs none {EXPORT}
        mount -t tmpfs none /var/lib/nfs
        touch /var/lib/nfs/etab /var/lib/nfs/rmtab
        mount -t nfsd none /proc/fs/nfsd
        exportfs -i -o rw,fsid=0,insecure,no_root_squash '*:{EXPORT}'
        ''', env=env)
    with guest.serve(['rpcbind', '-f'], port=111, env=env), \
            guest.serve(['rpc.mountd', '--foreground'], env=env):
        try:
            # Version 4 opens no file in the grace time; 10 s is the least.
            guest.run(['rpc.nfsd', f'--rdma={PORT}', '--grace-time=10',
                       '--lease-time=10', 4], env=env)
            yield
        finally:
            guest.run('rpc.nfsd 0; exportfs -f; umount -l '
                      f'/proc/fs/nfsd /var/lib/nfs {EXPORT}', env=env)


@contextlib.contextmanager
def mount(guest, server, version, env):
    folder = EXPORT if version == '3' else '/'
    guest.run(f'modprobe rpcrdma && mkdir -p {MOUNT} && '
              f'mount.nfs {server}:{folder} {MOUNT} '
              f'-o vers={version},proto=rdma,port={PORT},nolock', env=env)
    try:
        assert 'proto=rdma' in guest.read('/proc/mounts')
        yield
    finally:
        guest.run(['umount', '--force', MOUNT])


def make_files(guest, folder):
    guest.run(f'mkdir {folder} && for size in {" ".join(map(str, SIZES))}; '
              f'do head -c $size /dev/urandom >{folder}/$size; done')


def digests(guest, folder):
    lines = guest.run('md5sum *', cwd=folder).stdout.splitlines()
    assert len(lines) == len(SIZES)
    return lines


@pytest.mark.parametrize('path, version', [
    ('fabric', '3'), ('fabric', '4.2'), ('to-rxe', '4.2'), ('from-rxe', '3'),
], indirect=['path'])
def test_files_keep_their_digests(nfs_utils, path, version):
    server, client = path.server.guest, path.client.guest
    with export(server, nfs_utils), \
            mount(client, path.server.ip, version, nfs_utils):
        make_files(server, f'{EXPORT}/down')
        with path.carries(sum(SIZES)):
            assert (digests(client, f'{MOUNT}/down')
                    == digests(server, f'{EXPORT}/down'))

        client.run(['rm', '-rf', '/tmp/up'])
        make_files(client, '/tmp/up')
        with path.carries(sum(SIZES)):
            client.run(['cp', '-r', '/tmp/up', MOUNT])
        assert digests(server, f'{EXPORT}/up') == digests(client, '/tmp/up')

        # A long listing comes back in a reply chunk.
        names = [f'{number:060}' for number in range(MANY_FILES)]
        server.run(['mkdir', f'{EXPORT}/many'])
        server.run(['touch', *names], cwd=f'{EXPORT}/many')
        assert client.run(['ls', f'{MOUNT}/many']).stdout.split() == names
