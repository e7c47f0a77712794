# SPDX-License-Identifier: GPL-2.0-or-later
"""The vmxnet3 at function 0 of a device's slot."""

import os
import re
from typing import NamedTuple

from . import arguments, document
from .document import Element, make
from .system import Failure

# libvirt hands out low slots first, and keeps those from 0x1a for the chipset.
_SLOTS: list[int] = [*range(0x10, 0x1a), *range(0x0f, 0x02, -1)]


class Source(NamedTuple):
    kind: str
    """The interface's type, such as "network" or "bridge"."""
    name: str


def _number(text: str, base: int = 0) -> int:
    """Like libvirt and C, read a leading zero as octal."""
    if not base and re.fullmatch(r'0\d+', text):
        base = 8
    try:
        return int(text, base)
    except ValueError:
        raise Failure(f'"{text}" in a PCI address is no number') from None


def slot_of(addr: str) -> int:
    """Read QEMU's SLOT.FUNCTION."""
    return _number(addr.partition('.')[0], 16)


def _place(address: Element) -> tuple[int, ...]:
    return tuple(_number(address.get(part, '0'))
                 for part in ('bus', 'slot', 'function'))


def _free_slot(domain: Element) -> int:
    taken: set[int] = {
        slot_of(option.values['addr']) for option in arguments.options(domain)
        if option.flag == '-device' and 'addr' in option.values}
    taken.update(slot for bus, slot, _ in map(
        _place, domain.iterfind('devices/*/address[@type="pci"]')) if not bus)
    for slot in _SLOTS:
        if slot not in taken:
            return slot
    raise Failure('PCI bus 0 has no free slot; move a device to a bridge')


def find(domain: Element, bus: str, slot: int) -> Element | None:
    """*bus* is QEMU's name for it, which ends in libvirt's index."""
    wanted = (_number(bus.rpartition('.')[2]), slot, 0)
    return next((address.getparent() for address in domain.iterfind(
        'devices/interface/address[@type="pci"]')
        if _place(address) == wanted), None)


def add(domain: Element, source: Source) -> tuple[Element, int]:
    """Return the new NIC and its slot."""
    slot = _free_slot(domain)
    return document.insert(document.section(domain, 'devices'), make(
        'interface', make('source', **{source.kind: source.name}),
        make('model', type='vmxnet3'),
        make('address', type='pci', domain='0x0000', bus='0x00',
             slot=f'{slot:#04x}', function='0x0', multifunction='on'),
        type=source.kind)), slot


def source_of(nic: Element) -> Source:
    kind = nic.get('type', '')
    source = nic.find('source')
    return Source(kind, '' if source is None else source.get(kind, ''))


def other_sources(domain: Element, nic: Element | None) -> list[Source]:
    return [source_of(other) for other in domain.iterfind('devices/interface')
            if other is not nic]


def _child(nic: Element, tag: str, **attributes: str) -> Element:
    found = nic.find(tag)
    return (document.insert(nic, make(tag, **attributes), nic.find('address'))
            if found is None else found)


def connect(nic: Element, source: Source) -> None:
    if source_of(nic) != source:
        nic.set('type', source.kind)
        element = _child(nic, 'source')
        element.attrib.clear()
        element.set(source.kind, source.name)


def fix_mac(nic: Element) -> str:
    """Return its MAC, which libvirt would else choose later."""
    mac = _child(nic, 'mac')
    address: str = mac.get('address') or f'52:54:00:{os.urandom(3).hex(":")}'
    mac.set('address', address)
    return address


def fix_netdev(nic: Element, device_id: str) -> str:
    """Return its netdev's id, which else depends on the order of the NICs."""
    alias = _child(nic, 'alias')
    if not alias.get('name', '').startswith('ua-'):
        alias.set('name', f'ua-{device_id}-nic')
    return f'host{alias.get("name")}'
