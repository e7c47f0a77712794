# SPDX-License-Identifier: GPL-2.0-or-later
"""One run: read a domain, edit and check it, set up the host, and save."""

import copy
import os
import shlex
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from . import devices, document, emulator, host, request, settings, virsh
from .document import Element
from .system import Failure, overwrite, say
from .virsh import Libvirt


def _print(xml: bytes) -> None:
    sys.stdout.buffer.write(xml)
    sys.stdout.flush()


def _edited(args: Namespace, old: Element) -> Element:
    new = copy.deepcopy(old.getroottree()).getroot()
    request.apply(args, new)
    return new


def _check(libvirt: Libvirt, old: Element, new: Element) -> None:
    """A domain that loses its last device and keeps its QEMU needs none."""
    if devices.read(new):
        emulator.check(libvirt, new)
    elif (kept := settings.EMULATOR.get(old)) != settings.EMULATOR.get(new):
        try:
            emulator.check(libvirt, new)
        except Failure as error:
            raise Failure(f'{error}; --emulator {kept} keeps the present '
                          'one') from None


def _change_domain(args: Namespace, libvirt: Libvirt) -> None:
    if args.offline:
        raise Failure('there is no such file')
    try:
        uri = libvirt.uri
        xml = libvirt('dumpxml', '--inactive', '--security-info',
                      f'--domain={args.target}')
    except Failure as error:
        raise Failure(f'no such file or domain: {error}') from None
    old = document.parse(xml.encode())
    name = old.findtext('name')
    if name not in libvirt.names('list', '--all', '--persistent'):
        raise Failure('it is transient; give the file that it is created from')
    new = _edited(args, old)
    _check(libvirt, old, new)
    if not libvirt.is_system and host.needs_setting_up(new):
        raise Failure(f'{uri} can have no network or service made for it; use '
                      '--bridge, and for a server --server-dir')
    if missing := host.missing_networks(libvirt, new):
        raise Failure(f'libvirt has no network {missing[0]}')
    if args.dry_run:
        _print(document.serialize(new))
        return
    with ExitStack() as undo:
        host.prepare(libvirt, old, new, undo)
        libvirt('define', xml=document.serialize(new))
        undo.pop_all()
    for service in host.unused_services(old, new):
        service.retire()
        say(f'removed {service.unit}')
    host.advise(new)
    if (document.serialize(new) != document.serialize(old)
            and name in libvirt.names('list')):
        say(f'{name} changes once it is shut down and started again')


def _system_libvirt(args: Namespace, libvirt: Libvirt) -> Libvirt | None:
    """A file can be edited where no libvirt runs, and by any user."""
    try:
        return libvirt if libvirt.is_system else None
    except Failure:
        if args.connect:
            raise
        return None


def _change_file(args: Namespace, libvirt: Libvirt) -> None:
    original = (sys.stdin.buffer.read() if args.target == '-' else
                Path(args.target).read_bytes())
    old = document.parse(original)
    new = _edited(args, old)
    result = document.serialize(new)
    if result == document.serialize(old):
        result = original
    system = None if args.offline else _system_libvirt(args, libvirt)
    if system:
        _check(system, old, new)
    elif not args.offline:
        with virsh.embedded() as stand_in:
            _check(stand_in, old, new)
    if args.dry_run:
        _print(result)
        return
    with ExitStack() as undo:
        if system:
            host.prepare(system, old, new, undo)
        if not args.in_place:
            _print(result)
        elif result != original:
            overwrite(Path(args.target).resolve(), result)
        undo.pop_all()
    if system:
        # The domain that libvirt has is as it was, and may need them still.
        for service in host.unused_services(old, new):
            say('once that is defined, run: systemctl disable --now '
                f'{service.unit}')
        for name in host.missing_networks(system, new):
            say(f'warning: libvirt has no network {name}')
    elif host.needs_setting_up(new):
        say('no host was set up for it. Once it is defined, run as root: '
            f'pvrdma-libvirt {shlex.quote(new.findtext("name", "DOMAIN"))}')
    host.advise(new)


def main(version: str) -> int:
    args = request.parse(version)
    target = args.target
    is_file = (target == '-' or '/' in target
               or (os.path.exists(target) and not os.path.isdir(target)))
    try:
        (_change_file if is_file else _change_domain)(args,
                                                      Libvirt(args.connect))
    except Failure as error:
        say(f'{target}: {error}')
    except OSError as error:
        needs_root = isinstance(error, PermissionError) and os.geteuid()
        say(f'{error.filename or target}: {error.strerror}'
            + ('; run this as root' if needs_root else ''))
    except KeyboardInterrupt:
        return 130
    else:
        return 0
    return 1
