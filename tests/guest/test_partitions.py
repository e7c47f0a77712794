# SPDX-License-Identifier: GPL-2.0-or-later
"""The P_Key of a request on the wire reaches the guest's CM."""

import re
import socket
import struct
import sys
import zlib

from checking import LISTENING
from helpers import counter_changes
from pvrdma_lab import GuestSpec, wait_until

DEFAULT_KEY, SECOND_KEY, FOREIGN_KEY = 0xffff, 0x8001, 0x8002
SENDER_IP, SENDER_MAC = '10.77.0.254', '02:00:00:00:00:fe'
CHECK_PORT, UDADDY_PORT = 18520, 7174
CM_REQ, CM_SIDR_REQ = 0x10, 0x17
TCP_SERVICES, UDP_SERVICES = 0x01060000, 0x01110000

INJECT = '''
import socket, sys
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
    raw.sendto(bytes.fromhex(sys.argv[2]), (sys.argv[1], 0))
'''


def gid(ip):
    return socket.inet_pton(socket.AF_INET6, f'::ffff:{ip}')


def ip_addressing(guest):
    """The header that rdma_cm puts before the private data."""
    return struct.pack('!BBH12x4s12x4s', 0, 4 << 4, 5000,
                       socket.inet_aton(SENDER_IP), socket.inet_aton(guest.ip))


def mad(attribute, body):
    cm_class, version, send = 7, 2, 3
    header = struct.pack('!BBBB4xQH6x', 1, cm_class, version, send, 1,
                         attribute)
    return (header + body).ljust(256, b'\0')


def connection_request(guest):
    qpn, mtu_1024, hop_limit, permissive_lid = 0x42, 3, 64, 0xffff
    body = struct.pack('!I4xQQ8xI12xHBx', 1, TCP_SERVICES + CHECK_PORT, 1,
                       qpn << 8, DEFAULT_KEY, mtu_1024 << 4)
    primary_path = struct.pack('!HH16s16s5xB2x', permissive_lid,
                               permissive_lid, gid(SENDER_IP), gid(guest.ip),
                               hop_limit)
    no_alternate_path = bytes(len(primary_path))
    return mad(CM_REQ, body + primary_path + no_alternate_path
               + ip_addressing(guest))


def datagram_request(guest):
    return mad(CM_SIDR_REQ, struct.pack('!IH2xQ', 2, DEFAULT_KEY,
                                        UDP_SERVICES + UDADDY_PORT)
               + ip_addressing(guest))


def gsi_frame(guest, pkey, payload):
    def headers(variant, checksum):
        """The ICRC takes the fields that routers change as all ones."""
        ud_send, qp1, qkey = 0x64, 1, 0x80010000
        length = 8 + 12 + 8 + len(payload) + 4
        ip = struct.pack('!BBHHHBBH4s4s', 0x45, variant, 20 + length, 0,
                         0x4000, variant or 64, socket.IPPROTO_UDP, checksum,
                         socket.inet_aton(SENDER_IP),
                         socket.inet_aton(guest.ip))
        return (ip + struct.pack('!HHH', 50000, 4791, length)
                + bytes([variant] * 2)
                + struct.pack('!BxHB2xB4xII', ud_send, pkey, variant, qp1,
                              qkey, qp1))

    checksum = -sum(struct.unpack('!10H', headers(0, 0)[:20])) % 0xffff
    icrc = zlib.crc32(b'\xff' * 8 + headers(0xff, 0xffff) + payload)
    macs = bytes.fromhex((guest.mac + SENDER_MAC).replace(':', ''))
    return (macs + b'\x08\x00' + headers(0, checksum) + payload
            + struct.pack('<I', icrc))


def bad_pkey_count(guest):
    details = guest.run(['ibv_devinfo', '-v']).stdout
    return int(re.search(r'bad_pkey_cntr:\s*(\w+)', details)[1], 16)


def test_cm_learns_the_pkey_of_each_request(boot, bridge):
    def inject(pkey, payload):
        bridge.run([sys.executable, '-c', INJECT, guest.tap,
                    gsi_frame(guest, pkey, payload).hex()])

    def wait_for_log(inner):
        line = (f'different BTH P_Key ({SECOND_KEY:#x}) and {inner} '
                f'P_Key ({DEFAULT_KEY:#x})')
        wait_until(lambda: line in guest.kernel_log(), line, 20)

    guest, = boot(GuestSpec(
        properties={'pkeys': f'{DEFAULT_KEY:#x}:{SECOND_KEY:#x}'}))
    key = guest.read(f'{guest.devices[0].port_path}/pkeys/1')
    assert int(key, 16) == SECOND_KEY
    guest.run(['ip', 'neighbour', 'add', SENDER_IP, 'lladdr', SENDER_MAC,
               'dev', guest.nic])
    listener = guest.serve(['rdma-check'], output=LISTENING)
    guest.serve(['udaddy'], port=UDADDY_PORT)

    before = guest.counters()
    assert bad_pkey_count(guest) == 0
    inject(FOREIGN_KEY, connection_request(guest))
    wait_until(lambda: bad_pkey_count(guest) == 1, 'the counter to rise', 20)
    assert counter_changes(guest, before)['drop-bad-pkey'] == 1
    assert listener.running and 'BTH P_Key' not in guest.kernel_log()

    inject(SECOND_KEY, connection_request(guest))
    wait_for_log('primary path')
    listener.wait_for('the peer is not this version of rdma-check')
    inject(SECOND_KEY, datagram_request(guest))
    wait_for_log('SIDR request payload')
