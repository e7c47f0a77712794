# SPDX-License-Identifier: GPL-2.0-or-later
"""Wireshark's view of the packets that the device puts on the wire."""

import contextlib
import subprocess

import pytest

from helpers import paths
from pvrdma_lab import host, wait_until

RC_SEND = {0, 1, 2, 4}
RC_WRITE = {6, 7, 8}
RC_READ = {12, 13, 14, 15}
RC_ACK = {17}
UD_SEND = {100}


@contextlib.contextmanager
def as_on_a_wire(bridge, *guests):
    """The kernel cuts bundles and fills in checksums before these taps."""
    def set_offloads(state):
        for guest in guests:
            bridge.run(['ethtool', '-K', guest.tap, 'tx', state])

    set_offloads('off')
    try:
        yield
    finally:
        set_offloads('on')


@contextlib.contextmanager
def capture(bridge, path, file):
    marker = b'end of capture'
    command = ['tcpdump', '-Z', 'root', '-U', '-B', 32768, '-w', file,
               '-i', 'any', '-Q', 'out']
    with as_on_a_wire(bridge, path.client.guest, path.server.guest), \
            bridge.popen(command, stderr=subprocess.PIPE) as tcpdump:
        try:
            assert any(b'listening on' in line for line in tcpdump.stderr)
            yield
            path.client.guest.run(['ping', '-c', 1, '-p', marker.hex(),
                                   path.server.ip])
            wait_until(lambda: marker in file.read_bytes(), 'the capture')
        finally:
            tcpdump.terminate()


def decode(file, *fields):
    """Return a column for each field of RoCE's packets, and the complaints."""
    table = host.run([
        'tshark', '-r', file, '-o', 'ip.check_checksum:TRUE',
        '-o', 'udp.check_checksum:TRUE',
        '-o', 'udp.ignore_ipv6_zero_checksum:TRUE',
        '-Y', 'udp.dstport == 4791', '-T', 'fields',
        *(f'-e{field}' for field in fields),
        '-e', '_ws.expert.message', '-e', '_ws.malformed'])
    *columns, expert, malformed = zip(*(row.split('\t')
                                        for row in table.splitlines()))
    return *columns, {*expert, *malformed} - {''}


@paths('wire')
@pytest.mark.parametrize('version', [4, 6])
def test_tshark_has_no_complaint(path, bridge, tmp_path, version):
    file = tmp_path / 'roce.pcap'
    link_local = version == 6
    with capture(bridge, path, file):
        for command in (['ibv_rc_pingpong', '-s', 3001],
                        ['ibv_rc_pingpong', '-s', 61],
                        ['ibv_ud_pingpong', '-s', 201]):
            path.run_tool([*command, '-n', 2], link_local=link_local)
        for program in 'ib_write_bw', 'ib_read_bw':
            path.run_tool([program, '-F', '-s', 5001, '-n', 5],
                          gid_option='-x', link_local=link_local)

    versions, opcodes, complaints = decode(file, 'ip.version',
                                           'infiniband.bth.opcode')
    # The programs themselves ask for a hop limit of 1.
    assert complaints <= {'"Time To Live" only 1'}
    assert set(versions) == {str(version)}
    assert set(map(int, opcodes)) >= (RC_SEND | RC_WRITE | RC_READ | RC_ACK
                                      | UD_SEND)
