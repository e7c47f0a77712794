# SPDX-License-Identifier: GPL-2.0-or-later
"""fio's rdma engine, with each of its verbs."""

import pytest

from helpers import KIB, MIB, paths

pytestmark = [pytest.mark.full, pytest.mark.both_ways]

PORT = 8998
BLOCK = 64 * KIB
SIZE = 2 * MIB
BUFFER = '/tmp/fio-buffer'


def run_fio(path, verb, server_options, client_options):
    fio = ['fio', '--name=rdma', '--thread', '--ioengine=rdma',
           f'--port={PORT}', f'--bs={BLOCK}', f'--size={SIZE}']
    with path.carries(SIZE):
        return path.run([*fio, '--rw=read', *server_options],
                        [*fio, '--rw=write', f'--hostname={path.server.ip}',
                         f'--verb={verb}', *client_options], port=PORT)


@paths('fabric', 'to-rxe', 'from-rxe')
def test_send(path):
    verify = ['--verify=crc32c', '--verify_fatal=1', '--verify_state_save=0']
    # fio allows no retry after an RNR NAK, so all receives are posted at once.
    server, _ = run_fio(path, 'send', [*verify, f'--iodepth={SIZE // BLOCK}'],
                        [*verify, '--do_verify=0', '--iodepth=8'])
    assert f'issued rwts: total={SIZE // BLOCK},0,' in server.stdout


@pytest.mark.parametrize('verb', ['write', 'read'])
@paths('fabric', 'to-rxe', 'from-rxe')
def test_one_sided(path, verb):
    """fio cannot verify these, so each end keeps its one buffer in a file."""
    def digest(end):
        return end.guest.run(f'head -c {BLOCK} {BUFFER} | md5sum').stdout

    for end in path.server, path.client:
        end.guest.run(f'head -c {BLOCK} /dev/urandom >{BUFFER}')
    servers_own = digest(path.server)
    in_file = [f'--iomem=mmapshared:{BUFFER}']
    run_fio(path, verb, in_file, in_file)
    assert digest(path.client) == digest(path.server)
    assert (digest(path.server) == servers_own) == (verb == 'read')
