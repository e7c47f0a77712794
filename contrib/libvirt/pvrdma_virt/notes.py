# SPDX-License-Identifier: GPL-2.0-or-later
"""What a later run must know, kept in the domain's <metadata>."""

from lxml import etree

from . import document
from .document import Element

_NAMESPACE = 'urn:pvrdma:libvirt'
_OURS = f'{{{_NAMESPACE}}}'


def find(domain: Element, kind: str, **match: str) -> list[Element]:
    return [note for note in
            domain.iterfind(f'metadata/{_OURS}notes/{_OURS}{kind}')
            if match.items() <= dict(note.attrib).items()]


def add(domain: Element, kind: str, **attributes: str) -> None:
    metadata = document.section(domain, 'metadata')
    notes = metadata.find(f'{_OURS}notes')
    if notes is None:
        notes = document.insert(metadata, etree.Element(
            f'{_OURS}notes', nsmap={'pvrdma': _NAMESPACE}))
    document.insert(notes, document.make(f'{_OURS}{kind}', **attributes))


def forget(domain: Element, kind: str, **match: str) -> None:
    for note in find(domain, kind, **match):
        document.remove(note)
