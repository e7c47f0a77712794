# SPDX-License-Identifier: GPL-2.0-or-later
"""libvirt, as the admin's own virsh reaches it."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from lxml import etree

from .document import Element
from .system import Failure, run


class Libvirt:
    def __init__(self, uri: str | None, launcher: Sequence[str] = ()) -> None:
        self._virsh = [*launcher, 'virsh', '--quiet',
                       *([f'--connect={uri}'] if uri else [])]

    def __call__(self, *words: str, xml: bytes | None = None) -> str:
        with tempfile.NamedTemporaryFile() as file:
            if xml is not None:
                Path(file.name).write_bytes(xml)
                words = (*words, file.name)
            return run(*self._virsh, *words)

    @functools.cached_property
    def uri(self) -> str:
        uri = self('uri').strip()
        if urlsplit(uri).hostname:
            raise Failure(f'{uri} is another host; run this there')
        return uri

    @property
    def is_system(self) -> bool:
        """Whether it is the daemon that runs as root."""
        uri = urlsplit(self.uri)
        return uri.scheme.startswith('qemu') and uri.path == '/system'

    @functools.cached_property
    def _host(self) -> Element:
        return etree.fromstring(self('capabilities')).find('host')

    @property
    def uses_apparmor(self) -> bool:
        return self._host.find('secmodel[model="apparmor"]') is not None

    @property
    def qemu_owner(self) -> tuple[int, int]:
        """The user and the group that QEMU runs as."""
        label = self._host.findtext('secmodel[model="dac"]/baselabel',
                                    f'{os.getuid()}:{os.getgid()}')
        user, group = label.split(':')
        return int(user), int(group)

    def names(self, command: str, *options: str) -> list[str]:
        return list(filter(None, map(
            str.strip, self(command, '--name', *options).splitlines())))


@contextlib.contextmanager
def embedded() -> Iterator[Libvirt]:
    """A libvirt that needs no daemon, and touches nothing of the host's."""
    # As root it would want the daemon's users and folders.
    unprivileged = [] if os.geteuid() else ['unshare', '--map-user=nobody']
    with tempfile.TemporaryDirectory(dir='/tmp') as root:
        Path(root, 'etc').mkdir()
        Path(root, 'etc/qemu.conf').write_text('stdio_handler = "file"\n')
        yield Libvirt(f'qemu:///embed?root={root}',
                      [*unprivileged, 'env', f'HOME={root}'])
