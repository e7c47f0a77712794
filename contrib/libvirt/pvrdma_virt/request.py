# SPDX-License-Identifier: GPL-2.0-or-later
"""The command line, and what it means for a domain's XML."""

import argparse
import os
import re
from argparse import Namespace

from . import arguments, devices, network, nic, settings
from .devices import Device
from .document import Element
from .emulator import OUR_QEMU
from .server import Service
from .system import Failure, say

_HOST_DEVICE = ('ibdev', 'ibport', 'gid-subnet', 'mad-chardev')
_FABRIC = ('fabric', 'fabric-share-ram')
# Under libvirt, QEMU may not open the raw socket of netdev=.
_SERVER = ('mac', 'mtu', 'spin', 'netdev')


def _text(value: str) -> str:
    if not value or not value.isprintable():
        raise argparse.ArgumentTypeError(
            f'{value!r} is empty, or has a character that does not print')
    return value


def _path(value: str) -> str:
    """libvirt starts QEMU in another folder."""
    return _text(os.path.abspath(_text(value)))


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = _text(text).partition('=')
    if not (equals and re.fullmatch(r'[\w-]+', name)):
        raise argparse.ArgumentTypeError(f'it takes NAME=VALUE, not "{text}"')
    if name in ('addr', 'bus', 'mac'):
        raise argparse.ArgumentTypeError(
            f'{name} cannot be set: the device goes by its NIC')
    return name, _path(value) if name in ('fabric', 'pcap') else value


def _make_parser(version: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog='pvrdma-libvirt', usage='%(prog)s [OPTION]... DOMAIN|FILE',
        description='Add a pvrdma device and its NIC to a libvirt domain, '
        'change it, or remove it.')
    add = parser.add_argument
    add('target', metavar='DOMAIN|FILE', help="a domain's name, a file of its "
        'XML, or - for standard input')
    add('-c', '--connect', metavar='URI', help="as virsh's")
    add('-i', '--in-place', action='store_true',
        help='change FILE, instead of printing the result')
    add('-n', '--dry-run', action='store_true',
        help='check and print the result, and change nothing')
    add('--offline', action='store_true',
        help='FILE is for another host: neither check nor set up this one')
    add('--id', help='which device; a new id adds one (default: rdma0)')
    add('--remove', action='store_true', help='remove the device and its NIC')
    add('--version', action='version', version=f'%(prog)s {version}')

    group = parser.add_argument_group('where the device runs')
    group.add_argument('--emulator', metavar='PATH', type=_path,
                       help=f'switch to this QEMU, such as {OUR_QEMU}')
    add = group.add_mutually_exclusive_group().add_argument
    add('--server', action='store_true',
        help='in a pvrdma-server service, for any QEMU from 10.1')
    add('--server-dir', metavar='DIR', type=_path,
        help='in a pvrdma-server that you run in DIR')
    add('--no-server', action='store_true', help='in QEMU again')

    group = parser.add_argument_group('where its traffic goes')
    add = group.add_mutually_exclusive_group().add_argument
    add('--network', metavar='NAME', type=_text,
        help="the NIC's libvirt network (default: pvrdma, which is made)")
    add('--bridge', metavar='NAME', type=_text, help='or its host bridge')
    add = group.add_mutually_exclusive_group().add_argument
    add('--fabric', metavar='DIR', type=_path,
        help='reach the guests of DIR through shared memory')
    add('--ibdev', metavar='NAME', type=_text,
        help="let the host's RDMA device carry the traffic")
    add = group.add_argument
    add('--mux', metavar='SOCKET', type=_path,
        help="with --ibdev: rdmacm-mux's socket")
    add('--set', metavar='NAME=VALUE', type=_setting, action='append',
        default=[], help='any other property of the device')
    add('--unset', metavar='NAME', action='append', default=[],
        help="back to the property's default")
    return parser


def parse(version: str) -> Namespace:
    parser = _make_parser(version)
    args = parser.parse_args()
    args.set = {**{name: value for name, value in (
        ('fabric', args.fabric), ('ibdev', args.ibdev)) if value},
        **dict(args.set)}
    args.id = args.set.pop('id', args.id)
    if args.id is not None and not re.fullmatch(r'[a-zA-Z][\w-]*', args.id,
                                                re.ASCII):
        parser.error('--id takes a letter, then letters, digits, - and _')
    if 'ibdev' in args.set and not args.set.get('gid-subnet'):
        parser.error('--ibdev needs the addresses that the guest may use, as '
                     'in --set gid-subnet=192.0.2.65')
    if args.server_dir and Service.is_kept(args.server_dir):
        parser.error(f'{os.path.dirname(args.server_dir)} is for the services '
                     'of --server; give --server-dir another place')
    if args.in_place and args.target == '-':
        parser.error('--in-place needs a file')
    if args.remove and any([args.set, args.unset, args.mux, args.network,
                            args.bridge, args.server, args.server_dir,
                            args.no_server]):
        parser.error('--remove takes no option that describes a device')
    return args


def _change_properties(args: Namespace, device: Device) -> None:
    """A fabric and a host device each take the other's place."""
    dropped = set(args.unset)
    for name in sorted(dropped - device.properties.keys()):
        say(f'warning: {device.id} has no {name} to unset')
    if 'fabric' in dropped or 'ibdev' in args.set:
        dropped.update(_FABRIC)
    if 'ibdev' in dropped or 'fabric' in args.set:
        dropped.update(_HOST_DEVICE)
    if 'mad-chardev' in dropped:
        device.mux = None
    device.properties = {name: value for name, value in
                         device.properties.items() if name not in dropped}
    device.properties.update(args.set)
    if args.mux:
        device.mux = args.mux
        device.properties.setdefault(
            'mad-chardev', 'rdmacm-mux' if device.id == devices.DEFAULT_ID else
            f'{device.id}-mux')
    if ('fabric-share-ram' in device.properties
            and 'fabric' not in device.properties):
        raise Failure('fabric-share-ram needs --fabric')
    if device.mux and 'ibdev' not in device.properties:
        raise Failure('--mux needs --ibdev')
    if 'ibdev' in device.properties:
        if device.server:
            raise Failure('the server cannot use a host device; use '
                          f'--no-server --emulator {OUR_QEMU}')
        if not device.properties.get('gid-subnet'):
            raise Failure('ibdev needs --set gid-subnet=ADDRESSES')


def _choose_server(args: Namespace, domain: Element, device: Device) -> None:
    if args.no_server and device.server:
        for name in _SERVER:
            if device.properties.pop(name, None):
                say(f'dropped {name}, which was for the server')
    if args.server_dir or args.no_server:
        device.server = args.server_dir
    # A clone of a domain must not share the original's server.
    elif args.server or (device.server and Service.is_kept(device.server)):
        device.server = Service(domain.findtext('name', ''), device.id).folder


def _default_source(args: Namespace, domain: Element) -> nic.Source:
    """A host device sends no RDMA by the NIC, which needs only a gateway."""
    used = [name for kind, name in nic.other_sources(domain, None)
            if kind == 'network']
    return nic.Source('network', 'default' if 'ibdev' in args.set else
                      network.first_unused(used))


def _check_iothread(domain: Element, device: Device) -> None:
    numbers = {*domain.xpath('iothreadids/iothread/@id'),
               *map(str, range(1, int(domain.xpath(
                   'sum(iothreads[. > 0 and . < 10000])')) + 1))}
    known = {*(f'iothread{number}' for number in numbers),
             *(option.id for option in arguments.options(domain))}
    if (name := device.properties.get('iothread')) and name not in known:
        raise Failure(f'it has no iothread {name}; with <iothreads>1'
                      '</iothreads>, there is iothread1')


def _which_device(domain: Element) -> Failure:
    others = ', '.join(other.id for other in devices.read(domain))
    return Failure(f'--id must be one of {others}' if others else
                   'it has no pvrdma device')


def _add_or_change(args: Namespace, domain: Element) -> None:
    source = (nic.Source('bridge', args.bridge) if args.bridge else
              nic.Source('network', args.network) if args.network else None)
    if device := devices.find(domain, args.id):
        if (card := device.find_nic(domain)) is None:
            raise Failure(f'{device.id} has no NIC at function 0 of its slot; '
                          '--remove the device, and add it again')
        if source:
            nic.connect(card, source)
    elif not args.id and devices.read(domain):
        raise _which_device(domain)
    else:
        card, slot = nic.add(domain, source or _default_source(args, domain))
        device = Device(args.id or devices.DEFAULT_ID, {'addr': f'{slot:x}.1'})
    _choose_server(args, domain, device)
    _change_properties(args, device)
    _check_iothread(domain, device)
    devices.write(domain, device, card)


def apply(args: Namespace, domain: Element) -> None:
    if not args.remove:
        _add_or_change(args, domain)
    elif device := devices.find(domain, args.id):
        devices.remove(domain, device)
    else:
        raise _which_device(domain)
    devices.fit_domain(domain)
    if args.emulator and devices.read(domain):
        settings.EMULATOR.change(domain, args.emulator)
    elif args.emulator:
        settings.EMULATOR.put(domain, args.emulator)
