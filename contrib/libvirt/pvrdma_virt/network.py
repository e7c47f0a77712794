# SPDX-License-Identifier: GPL-2.0-or-later
"""The networks that are made for RDMA.

Linux routes a subnet by one NIC, and answers ARP on all. So a vmxnet3 on the
subnet of another NIC answers pings but carries no RDMA, and each device of a
domain gets an isolated network with a subnet of its own.
"""

import itertools
import re
import sys
from collections.abc import Container, Iterator
from contextlib import ExitStack
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from lxml import etree

from .system import Failure, say
from .virsh import Libvirt

_POOLS = ('192.168.232.0/21', '172.29.232.0/21', '10.232.232.0/21')
# Shorter prefixes are a way to everywhere, as a VPN's are, and not a subnet.
_SHORTEST_PREFIX = 8


def is_ours(name: str) -> bool:
    return bool(re.fullmatch(r'pvrdma\d*', name))


def first_unused(used: Container[str]) -> str:
    names = (f'pvrdma{number or ""}' for number in itertools.count())
    return next(name for name in names if name not in used)


def _taken_subnets(libvirt: Libvirt) -> Iterator[IPv4Network]:
    for line in Path('/proc/net/route').read_text().splitlines()[1:]:
        fields = line.split()
        address, mask = (IPv4Address(int(field, 16).to_bytes(4, sys.byteorder))
                         for field in (fields[1], fields[7]))
        route = IPv4Network(f'{address}/{mask}')
        if route.prefixlen >= _SHORTEST_PREFIX:
            yield route
    for name in libvirt.names('net-list', '--all'):
        network = etree.fromstring(libvirt('net-dumpxml', f'--network={name}'))
        for ip in network.xpath('ip[not(@family="ipv6")]'):
            size = ip.get('prefix') or ip.get('netmask') or 24
            yield IPv4Network(f'{ip.get("address")}/{size}', strict=False)


def _free_subnet(libvirt: Libvirt) -> IPv4Network:
    taken = list(_taken_subnets(libvirt))
    for pool in _POOLS:
        for subnet in IPv4Network(pool).subnets(new_prefix=24):
            if not any(map(subnet.overlaps, taken)):
                return subnet
    raise Failure(f'all of {", ".join(_POOLS)} is in use; define a network '
                  'yourself, and name it with --network')


def _definition(name: str, subnet: IPv4Network) -> bytes:
    """Its DHCP offers no router or DNS, to rival those of the other NIC."""
    return f'''\
<network>
  <name>{name}</name>
  <bridge stp='off'/>
  <dns enable='no'/>
  <ip address='{subnet[1]}' prefix='{subnet.prefixlen}'>
    <dhcp><range start='{subnet[100]}' end='{subnet[-2]}'/></dhcp>
  </ip>
</network>
'''.encode()


def provide(libvirt: Libvirt, name: str, undo: ExitStack) -> None:
    """Have one of our networks running."""
    if name not in libvirt.names('net-list', '--all'):
        subnet = _free_subnet(libvirt)
        libvirt('net-define', xml=_definition(name, subnet))
        undo.callback(libvirt, 'net-undefine', name)
        libvirt('net-start', name)
        undo.callback(libvirt, 'net-destroy', name)
        libvirt('net-autostart', name)
        say(f'made the network {name}, {subnet}, with DHCP')
    elif name not in libvirt.names('net-list'):
        libvirt('net-start', name)
