#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0-or-later
"""Add a pvrdma device, and its NIC, to a libvirt domain's XML."""

import argparse
import codecs
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat
from xml.sax.saxutils import escape

VERSION = '@VERSION@'
QEMU_NAMESPACE = 'http://libvirt.org/schemas/domain/qemu/1.0'
# libvirt hands out low slots first, and keeps those from 0x1a for the chipset.
SLOTS: list[int] = [*range(0x10, 0x1a), *range(0x0f, 0x02, -1)]

_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: 'utf-8',
                     codecs.BOM_UTF16_LE: 'utf-16-le',
                     codecs.BOM_UTF16_BE: 'utf-16-be'}
_DECLARED_ENCODING = re.compile(rb'<\?xml[^>]*encoding\s*=\s*["\']([\w.-]+)')
_TAG = re.compile(rb'<([^\s/>]+)(?:[^>"\']|"[^"]*"|\'[^\']*\')*>')


class DomainError(Exception):
    """The domain cannot take the device as asked."""


@dataclass
class Element:
    """An element, and its place in the document's UTF-8 bytes."""

    name: str
    """Its namespace, if it has one, then a space, then its local name."""
    attributes: dict[str, str]
    start: int
    end_tag: int = 0
    children: list['Element'] = field(default_factory=list)

    def find_all(self, name: str) -> list['Element']:
        return [child for child in self.children if child.name == name]

    def find(self, name: str) -> 'Element | None':
        return next(iter(self.find_all(name)), None)


class Document:
    """XML that is edited in place, so that every other byte stays."""

    root: Element

    def __init__(self, raw: bytes) -> None:
        self._mark = next(filter(raw.startswith, _BYTE_ORDER_MARKS), b'')
        declared = _DECLARED_ENCODING.match(raw)
        self._encoding = _BYTE_ORDER_MARKS.get(
            self._mark, declared[1].decode() if declared else 'utf-8')
        try:
            self._text = raw[len(self._mark):].decode(self._encoding).encode()
        except (UnicodeError, LookupError) as error:
            raise DomainError(f'cannot read it as {self._encoding}: {error}; '
                              'save it as UTF-8') from None
        self._newline = '\r\n' if b'\r\n' in self._text else '\n'
        self._parse()
        self._step = (self._indent_of(self.root.children[0])
                      if self.root.children else '') or '  '

    def __bytes__(self) -> bytes:
        return self._mark + self._text.decode().encode(self._encoding,
                                                       'xmlcharrefreplace')

    def _parse(self) -> None:
        parser = expat.ParserCreate('utf-8', ' ')
        stack = [Element('', {}, 0)]
        self.prefixes: dict[str, str] = {}

        def on_start(name: str, attributes: dict[str, str]) -> None:
            stack.append(Element(name, attributes, parser.CurrentByteIndex))
            stack[-2].children.append(stack[-1])

        def on_end(_: str) -> None:
            stack.pop().end_tag = parser.CurrentByteIndex

        def on_namespace(prefix: str | None, uri: str) -> None:
            if prefix and len(stack) == 1:
                self.prefixes[prefix] = uri

        def on_doctype(*_: object) -> None:
            raise DomainError('it has a DOCTYPE, whose entities could hide '
                              'devices; remove that')

        parser.StartElementHandler = on_start
        parser.EndElementHandler = on_end
        parser.StartNamespaceDeclHandler = on_namespace
        parser.StartDoctypeDeclHandler = on_doctype
        try:
            parser.Parse(self._text, True)
        except expat.ExpatError as error:
            raise DomainError(f'it is not XML: {error}') from None
        self.root = stack[0].children[0]

    def _tag(self, element: Element) -> re.Match[bytes]:
        tag = _TAG.match(self._text, element.start)
        assert tag
        return tag

    def _indent_of(self, element: Element) -> str:
        line = self._text[:element.start].rpartition(b'\n')[2]
        return line.decode() if line.isspace() else ''

    def _splice(self, start: int, end: int, text: str) -> None:
        """This makes every Element stale; look for them again."""
        self._text = self._text[:start] + text.encode() + self._text[end:]
        self._parse()

    def prefix_of(self, element: Element) -> str:
        """With its colon, if it has one."""
        return ''.join(self._tag(element)[1].decode().rpartition(':')[:2])

    def declare(self, prefix: str, uri: str) -> None:
        tag = self._tag(self.root)
        end = tag.start() + len(tag[0].rstrip(b'/> \t\r\n'))
        self._splice(end, end, f' xmlns:{prefix}={quote(uri)}')

    def replace(self, element: Element, line: str) -> None:
        tag = self._tag(element)
        self._splice(element.start, tag.end() if tag[0].endswith(b'/>') else
                     self._text.index(b'>', element.end_tag) + 1, line)

    def insert(self, parent: Element, lines: Sequence[str],
               before: Element | None = None) -> None:
        """Add children. A tab that begins a line stands for one level."""
        outer = self._newline + self._indent_of(parent)
        text = ''.join(outer + self._step + line.replace('\t', self._step)
                       for line in lines)
        tag = self._tag(parent)
        if tag[0].endswith(b'/>'):
            self._splice(tag.end() - 2, tag.end(),
                         f'>{text}{outer}</{tag[1].decode()}>')
        else:
            end = before.start if before else parent.end_tag
            end = len(self._text[:end].rstrip())
            self._splice(end, end, text)


def quote(value: str) -> str:
    return "'" + escape(value, {"'": '&apos;', '\t': '&#9;',
                                '\n': '&#10;'}) + "'"


@dataclass(frozen=True)
class Request:
    source: tuple[str, str]
    """The NIC's type, which is "network" or "bridge", and its name."""
    properties: dict[str, str]
    mux: str | None
    emulator: str | None


def command_line(domain: Element) -> Element | None:
    return domain.find(f'{QEMU_NAMESPACE} commandline')


def parse_device(option: str) -> dict[str, str]:
    """Read the value of a -device option, in either of QEMU's forms."""
    if option.lstrip().startswith('{'):
        try:
            return {name: str(value)
                    for name, value in json.loads(option).items()}
        except ValueError:
            raise DomainError(f'-device {option} is not JSON') from None
    pairs = [part.replace(',,', ',').partition('=')
             for part in re.findall(r'(?:[^,]|,,)+', option)]
    return {name if equals or place else 'driver': value if equals else name
            for place, (name, equals, value) in enumerate(pairs)}


def extra_devices(domain: Element) -> Iterator[dict[str, str]]:
    for block in domain.find_all(f'{QEMU_NAMESPACE} commandline'):
        words = [arg.attributes.get('value', '')
                 for arg in block.find_all(f'{QEMU_NAMESPACE} arg')]
        for flag, value in zip(words, words[1:]):
            if flag in ('-device', '--device'):
                yield parse_device(value)


def number(text: str, base: int = 0) -> int:
    """Like libvirt and C, read a leading zero as octal."""
    if not base and re.fullmatch(r'0\d+', text):
        base = 8
    try:
        return int(text, base)
    except ValueError:
        raise DomainError(f'"{text}" in a PCI address is no number') from None


def free_slot(domain: Element) -> int:
    taken = {number(device['addr'].partition('.')[0], 16)
             for device in extra_devices(domain) if 'addr' in device}
    for devices in domain.find_all('devices'):
        for device in devices.children:
            for address in device.find_all('address'):
                place = address.attributes
                if (place.get('type') == 'pci'
                        and not number(place.get('bus', '0'))):
                    taken.add(number(place.get('slot', '0')))
    for slot in SLOTS:
        if slot not in taken:
            return slot
    raise DomainError('PCI bus 0 has no free slot; move a device to a bridge')


def section(document: Document, name: str) -> Element:
    """Return a child of the domain, which is added if need be."""
    if not document.root.find(name):
        document.insert(document.root, [f'<{name}/>'],
                        document.root.find('devices'))
    return document.root.find_all(name)[0]


def add_arguments(document: Document, words: Sequence[str]) -> None:
    if not command_line(document.root):
        known = {uri: prefix for prefix, uri in document.prefixes.items()}
        prefix = known.get(QEMU_NAMESPACE, 'qemu')
        if QEMU_NAMESPACE not in known:
            while prefix in document.prefixes:
                prefix += '_'
            document.declare(prefix, QEMU_NAMESPACE)
        document.insert(document.root, [f'<{prefix}:commandline/>'])
    block = command_line(document.root)
    assert block
    prefix = document.prefix_of(block)
    document.insert(block, [f'<{prefix}arg value={quote(word)}/>'
                            for word in words],
                    block.find(f'{QEMU_NAMESPACE} env'))


def set_child(document: Document, parent: str, name: str, line: str) -> None:
    holder = section(document, parent)
    if old := holder.find(name):
        document.replace(old, line)
    else:
        document.insert(holder, [line], next(iter(holder.children), None))


def share_memory(document: Document) -> None:
    """A host device maps guest pages again, and pins them."""
    backing = section(document, 'memoryBacking')
    if backing.find('hugepages'):
        raise DomainError('a host device needs small pages; remove '
                          '<hugepages> from <memoryBacking>')
    for name, line in (('locked', '<locked/>'),
                       ('access', "<access mode='shared'/>"),
                       ('source', "<source type='memfd'/>")):
        set_child(document, 'memoryBacking', name, line)


def qemu_option(first: str, values: dict[str, str]) -> str:
    return ','.join([first, *(f'{name}={value.replace(",", ",,")}'
                              for name, value in values.items())])


def is_present(domain: Element, request: Request) -> bool:
    for device in extra_devices(domain):
        if device.get('driver') == 'pvrdma':
            for name, value in request.properties.items():
                if device.get(name) != value:
                    raise DomainError(
                        f'it has a pvrdma device already, without {name}='
                        f'{value}; change that in <qemu:commandline>')
            return True
    return False


def add_device(document: Document, request: Request) -> None:
    if document.root.name != 'domain':
        raise DomainError('it is not a libvirt domain; `virsh dumpxml '
                          '--inactive NAME` prints one')
    if request.emulator:
        set_child(document, 'devices', 'emulator',
                  f'<emulator>{escape(request.emulator)}</emulator>')
    if is_present(document.root, request):
        return
    slot = free_slot(document.root)
    kind, name = request.source
    document.insert(section(document, 'devices'), [
        f"<interface type='{kind}'>",
        f'\t<source {kind}={quote(name)}/>',
        "\t<model type='vmxnet3'/>",
        "\t<address type='pci' domain='0x0000' bus='0x00' "
        f"slot='{slot:#04x}' function='0x0' multifunction='on'/>",
        '</interface>'])
    if 'ibdev' in request.properties:
        share_memory(document)
    if request.mux:
        add_arguments(document, ['-chardev', qemu_option('socket', {
            'id': request.properties['mad-chardev'], 'path': request.mux})])
    add_arguments(document, ['-device', qemu_option('pvrdma', {
        'id': 'rdma0', 'addr': f'{slot:x}.1', **request.properties})])


def absolute(path: str) -> str:
    """libvirt starts QEMU in another folder."""
    return os.path.abspath(path)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog='pvrdma-libvirt',
                                     description=__doc__)
    parser.add_argument('file', metavar='FILE',
                        help='the XML, or - for standard input')
    parser.add_argument('-i', '--in-place', action='store_true',
                        help='change FILE, instead of printing the result')
    source = parser.add_mutually_exclusive_group()
    source.add_argument('--network', metavar='NAME', default='default',
                        help="the NIC's libvirt network (default: default)")
    source.add_argument('--bridge', metavar='NAME', help='or its host bridge')
    path = parser.add_mutually_exclusive_group()
    path.add_argument('--fabric', metavar='DIR', type=absolute,
                      help='reach the guests of DIR through shared memory')
    path.add_argument('--ibdev', metavar='NAME',
                      help="let the host's RDMA device carry the traffic")
    parser.add_argument('--mux', metavar='SOCKET', type=absolute,
                        help="with --ibdev: rdmacm-mux's socket")
    parser.add_argument('--set', metavar='NAME=VALUE', action='append',
                        default=[], help='any other property of the device')
    parser.add_argument('--emulator', metavar='PATH', type=absolute,
                        help='switch to this QEMU, which has the device')
    parser.add_argument('--version', action='version',
                        version=f'%(prog)s {VERSION}')
    return parser


def make_request(parser: argparse.ArgumentParser,
                 args: argparse.Namespace) -> Request:
    properties = {name: value for name, value in (
        ('fabric', args.fabric), ('ibdev', args.ibdev),
        ('mad-chardev', args.mux and 'rdmacm-mux')) if value}
    for setting in args.set:
        name, equals, value = setting.partition('=')
        if not (equals and re.fullmatch(r'[\w-]+', name)):
            parser.error(f'--set takes NAME=VALUE, not "{setting}"')
        if name in ('addr', 'bus'):
            parser.error(f'{name} cannot be set: the device goes by its NIC')
        properties[name] = value
    if args.mux and 'ibdev' not in properties:
        parser.error('--mux needs --ibdev')
    if 'ibdev' in properties and not properties.get('gid-subnet'):
        parser.error('--ibdev needs the addresses that the guest may use, as '
                     'in --set gid-subnet=192.0.2.65')
    if args.in_place and args.file == '-':
        parser.error('--in-place needs a file')
    return Request(('bridge', args.bridge) if args.bridge else
                   ('network', args.network), properties, args.mux,
                   args.emulator)


def overwrite(path: Path, data: bytes) -> None:
    """The file is either old or new, never cut short."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        new = Path(folder, path.name)
        new.write_bytes(data)
        shutil.copymode(path, new)
        if os.geteuid() == 0:
            os.chown(new, path.stat().st_uid, path.stat().st_gid)
        new.replace(path)


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    request = make_request(parser, args)
    try:
        original = (sys.stdin.buffer.read() if args.file == '-' else
                    Path(args.file).read_bytes())
        document = Document(original)
        add_device(document, request)
        if not args.in_place:
            sys.stdout.buffer.write(bytes(document))
            sys.stdout.flush()
        elif bytes(document) != original:
            overwrite(Path(args.file).resolve(), bytes(document))
    except (DomainError, OSError, UnicodeError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        print(f'pvrdma-libvirt: {args.file}: {why}', file=sys.stderr)
        return 1
    return 0


if __name__ == '__main__':
    sys.exit(main())
