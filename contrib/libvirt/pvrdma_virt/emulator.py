# SPDX-License-Identifier: GPL-2.0-or-later
"""Whether a domain's QEMU has all that the domain uses.

libvirt checks some of it, and builds the command line without starting it. The
rest would fail only at the start, so QEMU is asked for each name on that line.
"""

import copy
import functools
import re
import shlex

from lxml import etree

from . import arguments, devices, document, server, settings
from .devices import Device
from .document import Element
from .system import Failure, run
from .virsh import Libvirt

OUR_QEMU = '/usr/bin/qemu-system-x86_64-pvrdma'

_IDLE = ('-no-user-config', '-nodefaults', '-display', 'none', '-S',
         '-monitor', 'stdio')
_KINDS = {'-machine': 'machine type', '-device': 'device', '-object': 'object',
          '-chardev': 'character device', '-audiodev': 'audio backend',
          '-display': 'display', '-blockdev': 'disk driver', '-help': 'option'}
# A trial cannot use these: they name things of the host, or of the domain.
_OUTSIDE = ('fabric', 'fabric-share-ram', 'ibdev', 'ibport', 'gid-subnet',
            'mad-chardev', 'netdev', 'socket-fd', 'iothread', 'pcap')


def _ask(qemu: str, *words: str) -> str:
    return run(qemu, *_IDLE, *words, stdin=b'quit\n')


@functools.cache
def _names(qemu: str, flag: str) -> set[str]:
    listing = _ask(qemu, *(('-machine', 'none', '-drive', 'format=help')
                           if flag == '-blockdev' else (flag, 'help')))
    return set(re.findall(r'(?:name|alias) "(.*?)"' if flag == '-device' else
                          r'[\w.-]+', listing))


def _check_device(qemu: str, device: Device) -> None:
    present = _names(qemu, '-device')
    use_ours = f'--emulator {OUR_QEMU}' + ' --no-server' * bool(device.server)
    if device.server:
        if server.QEMU_DEVICE not in present:
            raise Failure(f'{qemu} has no {server.QEMU_DEVICE}, which came '
                          f'with QEMU 10.1; use {use_ours}')
        return
    if 'pvrdma' not in present:
        raise Failure(f'{qemu} has no pvrdma device; use {use_ours}'
                      + ', or --server' * (server.QEMU_DEVICE in present))
    if 'fabric=' not in _ask(qemu, '-device', 'pvrdma,help'):
        raise Failure(f"{qemu} has QEMU's old pvrdma device, which is not "
                      f'this one; use {use_ours}')
    trial = arguments.join('pvrdma,addr=10.1', {
        name: value for name, value in device.properties.items()
        if name not in _OUTSIDE})
    try:
        _ask(qemu, '-machine', 'q35', '-netdev', 'hubport,id=net,hubid=0',
             '-device', 'vmxnet3,netdev=net,addr=10.0,multifunction=on',
             '-device', trial)
    except Failure as error:
        raise Failure(f'{device.id}: '
                      f'{str(error).rpartition(f"{trial}: ")[2]}') from None


def path(libvirt: Libvirt, domain: Element) -> str:
    found: str = settings.EMULATOR.get(domain) or etree.fromstring(
        libvirt('domcapabilities')).findtext('path')
    return found


def _detached(domain: Element) -> Element:
    """Even for a command line, libvirt would make taps and look up volumes."""
    domain = copy.deepcopy(domain)
    for card in domain.findall('devices/interface'):
        card.getparent().remove(card)
    for disk in domain.iterfind('devices/disk[@type="volume"]'):
        disk.set('type', 'file')
        for source in disk.iterfind('source'):
            source.set('file', f'/{source.get("pool")}/{source.get("volume")}')
    return domain


def check(libvirt: Libvirt, domain: Element) -> None:
    qemu = path(libvirt, domain)
    for device in devices.read(domain):
        _check_device(qemu, device)
    try:
        line = libvirt('domxml-to-native', 'qemu-argv',
                       xml=document.serialize(_detached(domain)))
    except Failure as error:
        raise Failure(f'libvirt cannot run it with {qemu}: {error}') from None
    words = shlex.split(line)
    wanted = [(option.flag, option.type) for option in arguments.parse(words)]
    # An old libvirt may use an option that a new QEMU has dropped.
    wanted += [('-help', word) for word in {*words} - {*arguments.read(domain)}
               if re.fullmatch(r'-[a-z][\w-]*', word)]
    wanted += [('-device', 'virtio-net-pci' if model.startswith('virtio') else
                model) for model in domain.xpath('*/interface/model/@type')]
    lacking = {f'the {_KINDS[flag]} {name}' for flag, name in wanted
               if name and name not in _names(qemu, flag)}
    if lacking:
        raise Failure(f'{qemu} lacks {", ".join(sorted(lacking))}')
