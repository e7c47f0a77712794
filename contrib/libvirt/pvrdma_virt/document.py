# SPDX-License-Identifier: GPL-2.0-or-later
"""Read and write a domain, and edit it in its own indentation."""

from typing import TypeAlias

from lxml import etree

from .system import Failure

Element: TypeAlias = etree._Element


def parse(raw: bytes) -> Element:
    parser = etree.XMLParser(resolve_entities=False, strip_cdata=False)
    try:
        domain = etree.fromstring(raw, parser)
    except etree.XMLSyntaxError as error:
        hint = ('; if virt-install printed two domains, use --print-xml 2'
                if error.code == etree.ErrorTypes.ERR_DOCUMENT_END else '')
        reason = ' '.join(error.msg.split())
        raise Failure(f'it is not XML: {reason}{hint}') from None
    if domain.getroottree().docinfo.doctype:
        raise Failure('it has a DOCTYPE, whose entities could hide devices; '
                      'remove that')
    if domain.tag != 'domain':
        raise Failure('it is not a libvirt domain; `virsh dumpxml --inactive '
                      'NAME` prints one')
    return domain


def serialize(domain: Element) -> bytes:
    """As UTF-8, with the comments before and after it."""
    before = reversed(list(domain.itersiblings(preceding=True)))
    return b''.join(etree.tostring(node, encoding='utf-8') + b'\n'
                    for node in (*before, domain, *domain.itersiblings()))


def make(tag: str, *children: Element, **attributes: str) -> Element:
    element = etree.Element(tag, attributes)
    element.extend(children)
    return element


def insert(parent: Element, child: Element,
           before: Element | None = None) -> Element:
    """Add a child on a line of its own, by default as the last."""
    depth = len(list(parent.iterancestors())) + 1
    first = parent.getroottree().getroot().text or ''
    step = first.rpartition('\n')[2] if first.isspace() else '  '
    indent = '\n' + step * depth
    etree.indent(child, step, level=depth)
    if before is not None:
        child.tail = indent
        before.addprevious(child)
        return child
    child.tail = '\n' + step * (depth - 1)
    if len(parent):
        parent[-1].tail = indent
    else:
        parent.text = indent
    parent.append(child)
    return child


def section(domain: Element, tag: str) -> Element:
    """Return a child of the domain, which is added if need be."""
    found = domain.find(tag)
    return (insert(domain, make(tag), domain.find('devices'))
            if found is None else found)


def remove(child: Element) -> None:
    """Take an element away, and with it any that held nothing else."""
    parent, previous = child.getparent(), child.getprevious()
    if previous is None:
        parent.text = child.tail
    else:
        previous.tail = child.tail
    parent.remove(child)
    if not len(parent) and parent.getparent() is not None:
        remove(parent)
