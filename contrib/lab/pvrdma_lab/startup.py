# SPDX-License-Identifier: GPL-2.0-or-later
"""What a guest runs after its boot, in place of a service manager."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import identity
from .device import Device
from .image.needs import OPTIONAL_MODULES
from .reports import LOUD_CONSOLE
from .spec import GuestSpec

_SHARE_OPTIONS = 'trans=virtio,version=9p2000.L,msize=512000,cache=mmap'


def _names(hosts: Mapping[str, str]) -> list[str]:
    table = ''.join(f'{ip} {host}\n' for host, ip in
                    {'localhost': '127.0.0.1', **hosts}.items())
    return [f'printf %s {shlex.quote(table)} >/etc/hosts']


def _modprobe(names: Sequence[str]) -> list[str]:
    optional = [f'modprobe -q {name} || :' for name in names
                if name in OPTIONAL_MODULES]
    return [*optional, shlex.join(['modprobe', '--all', *(
        name for name in names if name not in OPTIONAL_MODULES)])]


def _network(spec: GuestSpec, devices: Sequence[Device]) -> list[str]:
    lines = [
        'echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad',
        'echo 0 >/proc/sys/net/ipv6/conf/default/router_solicitations',
        'echo 1 >/proc/sys/net/ipv6/conf/default/keep_addr_on_down',
        *_modprobe(spec.all_modules),
        'ip -batch - <<END',
        'link set lo up']
    for device in devices:
        lines += [f'link set {device.nic} mtu {spec.mtu} up',
                  f'address replace {device.ip}/24 dev {device.nic}',
                  f'address replace {device.ip6}/64 dev {device.nic} nodad']
    lines += ['END']
    if spec.kind == 'rxe':
        lines += [f'[ -e {device.port_path} ] || '
                  f'rdma link add {device.name} type rxe netdev {device.nic}'
                  for device in devices]
    return lines


def _shares(spec: GuestSpec) -> list[str]:
    if spec.programs is not None:
        return []
    return [shlex.join(['mount', '-n', '--mkdir', '-t', '9p', '-o',
                        _SHARE_OPTIONS, f'share{number}', str(share.path)])
            for number, share in enumerate(spec.shares)]


def devices_script(spec: GuestSpec, devices: Sequence[Device]) -> str:
    return '\n'.join(['set -e', *_network(spec, devices)])


def script(folder: Path, spec: GuestSpec, devices: Sequence[Device],
           hosts: Mapping[str, str]) -> str:
    return '\n'.join(['set -e', LOUD_CONSOLE, *identity.commands(folder),
                      *_names(hosts), *_network(spec, devices),
                      *_shares(spec)])
