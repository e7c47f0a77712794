# SPDX-License-Identifier: GPL-2.0-or-later
"""Tables of what the devices have counted."""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..device import Device
from ..errors import GuestGone
from ..guest import Guest
from ..meter import LINKS, Meter
from .terminal import Terminal, table

Snapshot = dict[str, dict[str, Any]]
"""For each device's label, its `counters` and `qps`."""

_FIRST_QP_COLUMNS = ('guest', 'qpn', 'type', 'state')
_MAX_QP_ROWS = 32
_CLEAR_SCREEN = '\033[H\033[J'


def label(guest: Guest, device: Device) -> str:
    return f'{guest.name}/{device.name}' if guest.devices[1:] else guest.name


def _devices(guests: Sequence[Guest]) -> dict[str, Device]:
    return {label(guest, device): device for guest in guests
            if guest.spec.kind == 'pvrdma' and guest.alive
            for device in guest.devices}


def collect(guests: Sequence[Guest]) -> Snapshot:
    return {name: {'counters': device.totals(), 'qps': device.get('qps')}
            for name, device in _devices(guests).items()}


@contextlib.contextmanager
def metered(guests: Sequence[Guest], used: Sequence[Guest],
            terminal: Terminal) -> Iterator[None]:
    """Print what the block adds to the counters of *used*, which may grow."""
    meters = {name: Meter(device) for name, device in _devices(guests).items()}
    yield
    now: Snapshot = {}
    for name, device in _devices([guest for guest in guests
                                  if guest in used]).items():
        with contextlib.suppress(GuestGone):
            # One that was down at the start has counted nothing else.
            counts = meters[name].read() if name in meters else device.totals()
            now[name] = {'counters': counts, 'qps': device.get('qps')}
    terminal.print(render(now))


def _traffic(now: Snapshot, before: Snapshot, seconds: float) -> str:
    def megabits(name: str, counter: str) -> float:
        old, new = (int(snapshot.get(name, now[name])['counters'][counter])
                    for snapshot in (before, now))
        return round(max(new - old, 0) * 8 / seconds / 1e6, 1)

    rows: list[list[object]] = [
        ['guest', 'link', 'tx packets', 'tx bytes', 'rx packets', 'rx bytes',
         *(['tx Mb/s', 'rx Mb/s'] if before else [])]]
    for name, device in now.items():
        for link in LINKS:
            totals = [device['counters'].get(f'{way}-{link}-{unit}', 0)
                      for way in ('tx', 'rx') for unit in ('packets', 'bytes')]
            if any(totals):
                rates = [megabits(name, f'{way}-{link}-bytes')
                         for way in ('tx', 'rx') if before]
                rows.append([name, link, *totals, *rates])
    return table(rows) if rows[1:] else 'no traffic'


def _troubles(now: Snapshot) -> str:
    rows: list[list[object]] = [['guest', 'retransmits', 'RNR NAKs', 'drops']]
    for name, device in now.items():
        counters = device['counters']
        drops = ', '.join(f'{counter.removeprefix("drop-")} {count}'
                          for counter, count in sorted(counters.items())
                          if counter.startswith('drop-') and count)
        rows.append([name, counters['retransmits'], counters['rnr-naks-sent'],
                     drops or 'none'])
    return table(rows)


def _qps(now: Snapshot) -> str:
    qps = [{'guest': name, **qp} for name, device in now.items()
           for qp in device['qps'] if qp['type'] != 'GSI']
    if not qps:
        return ''
    others = {key for qp in qps for key in qp} - set(_FIRST_QP_COLUMNS)
    columns = [*_FIRST_QP_COLUMNS, *sorted(others)]
    text = table([[*columns], *([qp.get(column, '-') for column in columns]
                                for qp in qps[:_MAX_QP_ROWS])])
    if len(qps) > _MAX_QP_ROWS:
        text += f'\n{len(qps) - _MAX_QP_ROWS} more; --json has them all'
    return text


def render(now: Snapshot, before: Snapshot | None = None,
           seconds: float = 1) -> str:
    if not now:
        return 'none of these guests is up with a pvrdma device'
    return '\n\n'.join([_traffic(now, before or {}, seconds), _troubles(now),
                        _qps(now)]).rstrip()


def show(guests: Sequence[Guest], terminal: Terminal, watch: bool,
         as_json: bool) -> None:
    on_screen = watch and os.isatty(terminal.descriptors[1])
    before: Snapshot = {}
    then = 0.0
    while True:
        now, instant = collect(guests), time.monotonic()
        terminal.print(json.dumps(now) if as_json else
                       _CLEAR_SCREEN * on_screen
                       + render(now, before, instant - then) + '\n' * watch)
        if not watch or terminal.gone.wait(1):
            return
        before, then = now, instant


def render_faults(devices: Mapping[str, Device]) -> str:
    def row(name: str) -> list[object]:
        faults = devices[name].faults()
        return [name, faults.loss, faults.corrupt, faults.reorder,
                faults.delay_us, faults.seed,
                'down' if faults.link_down else 'up']

    return table([['guest', 'loss %', 'corrupt %', 'reorder %', 'delay us',
                   'seed', 'link'], *map(row, devices)])
