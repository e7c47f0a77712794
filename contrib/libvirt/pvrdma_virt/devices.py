# SPDX-License-Identifier: GPL-2.0-or-later
"""The pvrdma devices of a domain: read, add, change and remove them."""

from dataclasses import dataclass, field

from . import arguments, document, nic, notes, server, settings
from .arguments import Option
from .document import Element
from .system import Failure

DEFAULT_ID = 'rdma0'


@dataclass
class Device:
    id: str
    place: dict[str, str]
    """Its addr, and perhaps its bus."""
    properties: dict[str, str] = field(default_factory=dict)
    mux: str | None = None
    """The socket of rdmacm-mux."""
    server: str | None = None
    """The folder of its pvrdma-server, unless it is part of QEMU."""

    @property
    def slot(self) -> int:
        return nic.slot_of(self.place.get('addr', '0'))

    @property
    def shares_memory(self) -> bool:
        return bool(self.server or 'ibdev' in self.properties
                    or self.properties.get('fabric-share-ram')
                    in ('on', 'yes', 'true', 'y'))

    def find_nic(self, domain: Element) -> Element | None:
        return nic.find(domain, self.place.get('bus', 'pci.0'), self.slot)


def _scan(domain: Element) -> list[tuple[Device, list[Option]]]:
    """Return each device, with the options that make it."""
    options = arguments.options(domain)
    found = []
    for option in options:
        values = dict(option.values)
        device = Device(values.pop('id', DEFAULT_ID), {
            name: values.pop(name) for name in ('bus', 'addr')
            if name in values})
        served = notes.find(domain, 'server', device=device.id)
        if (option.flag, option.type) == ('-device', 'pvrdma'):
            device.properties = values
            parts = [part for part in options if part.flag == '-chardev'
                     and part.id == values.get('mad-chardev')
                     and 'path' in part.values]
            device.mux = parts[0].values['path'] if parts else None
            found.append((device, [*parts, option]))
        elif option.type == server.QEMU_DEVICE and served:
            device.server = served[0].get('folder')
            device.properties = {
                note.get('name', ''): note.get('value', '')
                for note in notes.find(domain, 'property', device=device.id)}
            ids = served[0].get('parts', '').split()
            found.append((device,
                          [part for part in options if part.id in ids]))
    return found


def read(domain: Element) -> list[Device]:
    return [device for device, _ in _scan(domain)]


def find(domain: Element, device_id: str | None) -> Device | None:
    """With no id, find the only device, or else the first that we name."""
    devices = read(domain)
    if not device_id and len(devices) == 1:
        return devices[0]
    return next((device for device in devices
                 if device.id == (device_id or DEFAULT_ID)), None)


def _take_over(domain: Element, device_id: str) -> list[Option]:
    """Return a device's options, and drop the notes that describe them."""
    options = [option for device, parts in _scan(domain)
               if device.id == device_id for option in parts]
    for kind in ('server', 'property'):
        notes.forget(domain, kind, device=device_id)
    return options


def _builtin_words(device: Device) -> list[str]:
    words = ['-device', arguments.join('pvrdma', {
        'id': device.id, **device.place, **device.properties})]
    if device.mux:
        words[:0] = ['-chardev', arguments.join('socket', {
            'id': device.properties['mad-chardev'], 'path': device.mux})]
    return words


def _server_words(domain: Element, device: Device, card: Element) -> list[str]:
    assert device.server
    nic.fix_mac(card)
    words = server.words(device.server, device.id, device.slot,
                         device.place.get('bus'),
                         nic.fix_netdev(card, device.id))
    notes.add(domain, 'server', device=device.id, folder=device.server,
              parts=' '.join(option.id for option in arguments.parse(words)))
    for name, value in device.properties.items():
        notes.add(domain, 'property', device=device.id, name=name, value=value)
    return words


def write(domain: Element, device: Device, card: Element) -> None:
    """Add the device, or change the one that has its id."""
    if domain.find('devices/iommu') is not None:
        raise Failure('the device does not work behind a virtual IOMMU; '
                      'remove <iommu>')
    if device not in read(domain):
        if find(domain, device.id) is None and any(
                (option.flag, option.id) == ('-device', device.id)
                for option in arguments.options(domain)):
            raise Failure(f'another device has the id {device.id}; choose '
                          'one with --id')
        old = _take_over(domain, device.id)
        arguments.replace(domain, old, _server_words(domain, device, card)
                          if device.server else _builtin_words(device))


def remove(domain: Element, device: Device) -> None:
    arguments.replace(domain, _take_over(domain, device.id), [])
    if (card := device.find_nic(domain)) is not None:
        document.remove(card)


def fit_domain(domain: Element) -> None:
    """Give the domain what its devices need, and take back what none does."""
    devices = read(domain)
    sharing = [device for device in devices if device.shares_memory]
    if sharing:
        if domain.xpath('cpu/numa/cell[@memAccess="private"] | '
                        'devices/memory[@access="private"]'):
            raise Failure('the device needs all memory shared, but a NUMA '
                          'cell or a memory module is private')
        if (domain.find('memoryBacking/hugepages') is not None
                and not all(device.server for device in sharing)):
            raise Failure('ibdev and fabric-share-ram need small pages; '
                          'remove <hugepages> from <memoryBacking>')
        settings.MEMORY_ACCESS.change(domain, 'shared')
        settings.MEMORY_SOURCE.change(domain, 'memfd')
    elif not domain.xpath('devices/filesystem/driver[@type="virtiofs"] | '
                          'devices/*[@type="vhostuser"]'):
        settings.MEMORY_ACCESS.restore(domain)
        settings.MEMORY_SOURCE.restore(domain)
    if any('ibdev' in device.properties for device in devices):
        settings.MEMORY_LOCKED.change(domain, '')
    else:
        settings.MEMORY_LOCKED.restore(domain)
    if not devices:
        settings.EMULATOR.restore(domain)
