# SPDX-License-Identifier: GPL-2.0-or-later
"""Settings of the whole domain that devices need, and that are put back."""

from dataclasses import dataclass

from . import document, notes
from .document import Element


@dataclass(frozen=True)
class Setting:
    """An attribute of an element, or else its text. None means no element."""

    section: str
    tag: str
    attribute: str | None = None

    def get(self, domain: Element) -> str | None:
        element = domain.find(f'{self.section}/{self.tag}')
        if element is None:
            return None
        value: str = (element.get(self.attribute, '') if self.attribute else
                      element.text or '')
        return value

    def put(self, domain: Element, value: str | None) -> None:
        section = document.section(domain, self.section)
        element = section.find(self.tag)
        if element is None:
            element = document.insert(section, document.make(self.tag),
                                      next(iter(section), None))
        if value is None:
            document.remove(element)
        elif self.attribute:
            element.set(self.attribute, value)
        else:
            element.text = value or None

    def change(self, domain: Element, value: str) -> None:
        if self.get(domain) != value:
            self.restore(domain)
        if (old := self.get(domain)) != value:
            notes.add(domain, 'changed', element=self.tag, to=value,
                      **({} if old is None else {'was': old}))
            self.put(domain, value)

    def restore(self, domain: Element) -> None:
        """Undo change(), unless the admin has chosen something else since."""
        for note in notes.find(domain, 'changed', element=self.tag):
            if self.get(domain) == note.get('to'):
                self.put(domain, note.get('was'))
            document.remove(note)


EMULATOR = Setting('devices', 'emulator')
MEMORY_SOURCE = Setting('memoryBacking', 'source', 'type')
MEMORY_ACCESS = Setting('memoryBacking', 'access', 'mode')
MEMORY_LOCKED = Setting('memoryBacking', 'locked')
