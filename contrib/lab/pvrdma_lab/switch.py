# SPDX-License-Identifier: GPL-2.0-or-later
"""A learning Ethernet switch for QEMU's stream netdevs. It needs no root."""

import queue
import selectors
import socket
import threading
from dataclasses import dataclass, field

from .network import Network, Port

_LENGTH_SIZE = 4  # each frame follows its length, in network order
_MAC_SIZE = 6
_MAX_FRAME = 1 << 17
_MAX_BACKLOG = 8 << 20  # a port that falls further behind loses frames
_MAX_MACS = 4096
_READ_SIZE = 1 << 18


@dataclass(eq=False)
class _Link:
    channel: socket.socket
    segment: int
    partial: bytes = b''
    backlog: bytearray = field(default_factory=bytearray)
    events: int = selectors.EVENT_READ


class Switch(Network):
    def __init__(self) -> None:
        self._links: list[_Link] = []
        self._macs: dict[tuple[int, bytes], _Link] = {}
        self._arrivals: queue.SimpleQueue[_Link] = queue.SimpleQueue()
        self._bell, self._bell_pull = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def plug(self, segment: int = 0) -> Port:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._arrivals.put(_Link(ours, segment))
        self._bell_pull.send(b'!')
        return Port('stream,server=off,addr.type=fd,'
                    f'addr.str={theirs.fileno()}', channel=theirs)

    def close(self) -> None:
        self._bell_pull.close()
        self._thread.join()

    def _serve(self) -> None:
        with self._bell, self._selector:
            while self._serve_once():
                pass
            for link in self._links:
                link.channel.close()

    def _serve_once(self) -> bool:
        for key, events in self._selector.select():
            if key.data is None:
                if not self._bell.recv(1):
                    return False
                link = self._arrivals.get()
                self._links.append(link)
                self._selector.register(link.channel, link.events, link)
            elif events & selectors.EVENT_READ:
                self._receive(key.data)
        for link in self._links:
            if link.backlog:
                self._flush(link)
        return True

    def _remove(self, link: _Link) -> None:
        self._selector.unregister(link.channel)
        link.channel.close()
        self._links.remove(link)
        self._macs = {mac: owner for mac, owner in self._macs.items()
                      if owner is not link}

    def _receive(self, link: _Link) -> None:
        try:
            more = link.channel.recv(_READ_SIZE)
        except ConnectionError:
            more = b''
        data = link.partial + more
        start = 0
        while len(data) - start >= _LENGTH_SIZE:
            body = start + _LENGTH_SIZE
            end = body + int.from_bytes(data[start:body], 'big')
            if end > len(data):
                break
            self._forward(link, data[start:end])
            start = end
        link.partial = data[start:]
        if not more or len(link.partial) > _MAX_FRAME:
            self._remove(link)

    def _forward(self, origin: _Link, record: bytes) -> None:
        middle = _LENGTH_SIZE + _MAC_SIZE
        source = record[middle:middle + _MAC_SIZE]
        if len(self._macs) >= _MAX_MACS:
            self._macs.clear()
        self._macs[origin.segment, source] = origin
        known = self._macs.get((origin.segment, record[_LENGTH_SIZE:middle]))
        for link in [known] if known else self._links:
            if (link is not origin and link.segment == origin.segment
                    and len(link.backlog) < _MAX_BACKLOG):
                link.backlog += record

    def _flush(self, link: _Link) -> None:
        try:
            del link.backlog[:link.channel.send(link.backlog)]
        except BlockingIOError:
            pass
        except ConnectionError:
            link.backlog.clear()  # the next read removes the link
        events = selectors.EVENT_READ
        if link.backlog:
            events |= selectors.EVENT_WRITE
        if events != link.events:
            link.events = events
            self._selector.modify(link.channel, events, link)
