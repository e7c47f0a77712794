# SPDX-License-Identifier: GPL-2.0-or-later
"""Whether the guest's routes let RDMA out, and whether a peer answers."""

import ipaddress
import json
import re
import socket
from dataclasses import dataclass

from .system import Problem, Risk, attempt, read, run

Ip = ipaddress.IPv4Address | ipaddress.IPv6Address
# A path MTU of 4096, and the longest headers.
_LARGEST_PACKET = 4096 + 88


@dataclass(frozen=True)
class Address:
    ip: Ip
    interface: str
    gid_index: int


def addresses_of(device: str, devinfo: str) -> list[Address]:
    """Return those in the device's GID table that are not link-local."""
    port = f'/sys/class/infiniband/{device}/ports/1'
    found = []
    for index in map(int, re.findall(r'GID\[ *(\d+)\]:.*RoCE v2', devinfo)):
        gid = ipaddress.IPv6Address(read(f'{port}/gids/{index}'))
        if not gid.is_link_local:
            found.append(Address(gid.ipv4_mapped or gid, read(
                f'{port}/gid_attrs/ndevs/{index}'), index))
    return found


def _route(*words: object) -> str:
    """Return the interface that `ip route get` names."""
    route, = json.loads(run('ip', '-json', 'route', 'get', *map(str, words)))
    return str(route['dev'])


def _answers_arp_for_others(interface: str) -> bool:
    return all(read(f'/proc/sys/net/ipv4/conf/{scope}/{setting}') == '0'
               for scope in ('all', interface)
               for setting in ('arp_ignore', 'arp_filter'))


def check_subnets(addresses: list[Address]) -> str:
    """Ping survives a second NIC on the subnet, but RDMA does not."""
    assigned = [
        (link['ifname'],
         ipaddress.ip_interface(f'{entry["local"]}/{entry["prefixlen"]}'))
        for link in json.loads(run('ip', '-json', 'address', 'show', 'up'))
        for entry in link.get('addr_info', ()) if 'local' in entry]
    own = {address.ip for _, address in assigned}
    ours = {(address.interface, address.ip) for address in addresses}
    for nic, address in assigned:
        if (nic, address.ip) not in ours:
            continue
        for rival, other in assigned:
            if rival == nic or not other.network.overlaps(address.network):
                continue
            subnet = (other.network if other.network.prefixlen >
                      address.network.prefixlen else address.network)
            neighbour = next((ip for ip in subnet.hosts() if ip not in own),
                             None)
            if not neighbour:
                continue
            shared = f'{nic} shares {subnet} with {rival}'
            cure = f'give {nic} a subnet of its own'
            if _route(neighbour, 'from', address.ip) != nic:
                raise Problem(f'{shared}, and the route avoids {nic}; {cure}')
            if subnet.version == 4 and _answers_arp_for_others(rival):
                raise Risk(f'{shared}, which also answers ARP for '
                           f'{address.ip}, and then gets its packets; {cure}')
    return 'no other NIC takes its traffic'


def check_peer(name: str, addresses: list[Address]) -> str:
    def answers(size: int) -> bool:
        # Its size leaves out the IP and ICMP headers.
        ping = attempt('ping', '-c', '1', '-w', '3', '-M', 'do', '-s',
                       str(size - (48 if ':' in peer else 28)), peer)
        if ping.returncode > 1:
            raise Risk(f'not checked; try as root\n{ping.stderr.strip()}')
        return not ping.returncode

    try:
        peer = str(socket.getaddrinfo(name, None)[0][4][0])
    except (socket.gaierror, UnicodeError):
        raise Problem(f'"{name}" is no address, and no known host') from None
    if any(str(address.ip) == peer for address in addresses):
        return f'{peer} is this guest'
    nic = _route(peer)
    if nic not in {address.interface for address in addresses}:
        raise Problem(f'the route to {peer} takes {nic}, which has no RDMA; '
                      "name the address of the peer's vmxnet3")
    if not answers(128):
        raise Problem(f'{peer} does not answer ping on {nic}; both guests '
                      'must be on one network, each with a MAC of its own')
    size = min(int(read(f'/sys/class/net/{nic}/mtu')), _LARGEST_PACKET)
    if not answers(size):
        raise Problem(f'packets of {size} bytes do not reach {peer}; give '
                      f'{nic}, the peer, their taps and the bridge one MTU')
    return f'{peer} answers packets of {size} bytes on {nic}'
