# SPDX-License-Identifier: GPL-2.0-or-later
"""Set up on the host what a domain's devices need in order to start."""

import os
import shlex
import stat
from contextlib import ExitStack
from pathlib import Path

from . import apparmor, devices, emulator, network, nic, server
from .devices import Device
from .document import Element
from .server import Service
from .system import Failure, say
from .virsh import Libvirt


def _service(domain: Element, device: Device) -> Service | None:
    service = Service(domain.findtext('name', ''), device.id)
    return service if device.server == service.folder else None


def _server_options(domain: Element, device: Device) -> list[str]:
    return [f'{name}={value}' for name, value in {
        'mac': nic.fix_mac(device.find_nic(domain)),
        **device.properties}.items()]


def _services(domain: Element) -> dict[str, tuple[Service, list[str]]]:
    return {service.unit: (service, _server_options(domain, device))
            for device in devices.read(domain)
            if device.find_nic(domain) is not None
            and (service := _service(domain, device))}


def _networks(domain: Element) -> list[str]:
    cards = (device.find_nic(domain) for device in devices.read(domain))
    sources = (nic.source_of(card) for card in cards if card is not None)
    return [name for kind, name in sources if kind == 'network']


def _provide_fabric(libvirt: Libvirt, folder: Path, undo: ExitStack) -> None:
    """QEMU would make it, but its user can seldom write to the parent."""
    if not folder.exists():
        folder.mkdir(0o700)
        undo.callback(folder.rmdir)
        os.chown(folder, *libvirt.qemu_owner)
        say(f'made {folder}')
    found = folder.stat()
    if (found.st_uid not in (0, libvirt.qemu_owner[0])
            or found.st_mode & stat.S_IWOTH
            or (found.st_mode & stat.S_IWGRP
                and not found.st_mode & stat.S_ISVTX)):
        raise Failure(f'others control {folder}, so the device would refuse '
                      'it; name a new directory')


def _apparmor_rules(libvirt: Libvirt, domain: Element) -> list[str]:
    rules = []
    for device in devices.read(domain):
        if device.server:
            rules.append(apparmor.SERVICES_RULE
                         if Service.is_kept(device.server) else
                         apparmor.folder_rule(device.server))
            continue
        rules.append(apparmor.program_rule(emulator.path(libvirt, domain)))
        if fabric := device.properties.get('fabric'):
            rules.append(apparmor.folder_rule(fabric))
        if capture := device.properties.get('pcap'):
            rules.append(apparmor.capture_rule(capture))
        if device.mux:
            rules.append(apparmor.file_rule(device.mux))
    return rules


def _spare_running_servers(libvirt: Libvirt, old: Element,
                           new: Element) -> None:
    kept = _services(new)
    # A file need not show the services that its domain runs with.
    if (new.findtext('name') in libvirt.names('list')
            and (_services(old).keys() - kept.keys()
                 or any(service.would_restart(options)
                        for service, options in kept.values()))):
        raise Failure('it is running, and would lose its device if the server '
                      'stopped; shut it down first')


def prepare(libvirt: Libvirt, old: Element, new: Element,
            undo: ExitStack) -> None:
    """*undo* gets what takes each step back."""
    _spare_running_servers(libvirt, old, new)
    for device in devices.read(new):
        if fabric := device.properties.get('fabric'):
            _provide_fabric(libvirt, Path(fabric), undo)
    for service, options in _services(new).values():
        service.provide(options, libvirt.qemu_owner, undo)
    for name in filter(network.is_ours, _networks(new)):
        network.provide(libvirt, name, undo)
    if libvirt.uses_apparmor and (rules := _apparmor_rules(libvirt, new)):
        apparmor.allow(rules)


def unused_services(old: Element, new: Element) -> list[Service]:
    """Networks, fabrics and rules stay, as other domains may use them."""
    return [service for unit, (service, _) in _services(old).items()
            if unit not in _services(new)]


def missing_networks(libvirt: Libvirt, domain: Element) -> list[str]:
    return [name for name in _networks(domain) if not network.is_ours(name)
            and name not in libvirt.names('net-list', '--all')]


def needs_setting_up(domain: Element) -> bool:
    return bool(_services(domain)
                or any(map(network.is_ours, _networks(domain))))


def advise(domain: Element) -> None:
    """Tell what the admin has taken upon themselves."""
    for device in devices.read(domain):
        if (card := device.find_nic(domain)) is None:
            continue
        if device.server and not _service(domain, device):
            say('before the domain starts, run: ' + shlex.join([
                server.PROGRAM, device.server,
                *_server_options(domain, device)]))
        source = nic.source_of(card)
        if (source.name and source in nic.other_sources(domain, card)
                and 'ibdev' not in device.properties):
            say(f'warning: another NIC is on the {source.kind} {source.name} '
                f'too. {device.id} carries RDMA only if the guest gives the '
                'vmxnet3 a subnet of its own; --network pvrdma does that')
