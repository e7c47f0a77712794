# SPDX-License-Identifier: GPL-2.0-or-later
"""Move a guest from one QEMU to another."""

import contextlib
import dataclasses
import time
from typing import TYPE_CHECKING, Any, cast

from .device import QomControl
from .errors import GuestGone, LabError
from .host import wait_until
from .qemu import Qemu, device_id
from .qmp import Qmp

if TYPE_CHECKING:
    from .guest import Guest

_PATIENT_PASSES = 4
_LONGEST_PAUSE_MS = 2_000_000  # the most that QEMU accepts


def incoming(guest: 'Guest', **changes: Any) -> Qemu:
    """Start a QEMU that awaits this guest; *changes* alter the spec."""
    return Qemu(guest.site, dataclasses.replace(guest.spec, **changes),
                guest.index, guest.folder, ['-incoming', 'defer'])


def move_to(guest: 'Guest', destination: Qemu) -> None:
    """End the present QEMU, and carry on in one that has its state."""
    source, guest.qemu = guest.qemu, destination
    guest.agent.continue_on(destination.agent_channel)
    with contextlib.suppress(GuestGone):
        source.qmp('query-status')  # waits for another thread's command
    source.close()
    guest.agent.wait_for_channel(destination.agent_channel)


def _copy_faults(guest: 'Guest', destination: Qemu) -> None:
    """They are not part of a device's saved state."""
    for device in guest.devices:
        control = QomControl(destination.qmp, device_id(device.number))
        for name, value in device.faults().properties.items():
            control.set(name, cast(int, value))


def _send(source: Qmp, uri: str, timeout: float) -> dict[str, Any]:
    """Allow a longer pause with each pass, so that any guest gets there."""
    limit = source('query-migrate-parameters')['downtime-limit']

    def final_report() -> dict[str, Any] | None:
        report: dict[str, Any] = source('query-migrate')
        if report['status'] in ('completed', 'failed', 'cancelled'):
            return report
        passes = report.get('ram', {}).get('dirty-sync-count', 0)
        if passes > _PATIENT_PASSES:
            source('migrate-set-parameters', downtime_limit=min(
                limit << (passes - _PATIENT_PASSES), _LONGEST_PAUSE_MS))
        return None

    source('migrate', uri=uri)
    try:
        report = wait_until(final_report, 'the migration', timeout)
    finally:
        source('migrate-set-parameters', downtime_limit=limit)
    if report['status'] != 'completed':
        raise LabError(report.get('error-desc', report['status']))
    return report


def _await_load(destination: Qmp, timeout: float) -> str:
    def status() -> str | None:
        name: str = destination('query-status')['status']
        return None if name == 'inmigrate' else name

    return wait_until(status, 'the destination', timeout)


def _time_of(qmp: Qmp, event: str, after: float) -> float:
    while True:
        stamp = qmp.wait_event(event)['timestamp']
        instant: float = stamp['seconds'] + stamp['microseconds'] / 1e6
        if instant >= after:
            return instant


def migrate(guest: 'Guest', timeout: float, **changes: Any) -> dict[str, Any]:
    if guest.qemu.servers:
        raise LabError(f'{guest.name} cannot migrate: its device is a '
                       'pvrdma-server')
    source = guest.qmp
    if reasons := source('query-migrate').get('blocked-reasons'):
        raise LabError(f'{guest.name} cannot migrate: {"; ".join(reasons)}')
    was_running = source('query-status')['running']
    has_devices = guest.spec.kind == 'pvrdma' and not guest.spec.wiring
    destination = incoming(guest, **changes)
    try:
        if has_devices and 'properties' not in changes:
            _copy_faults(guest, destination)
        with guest.agent.quiet():
            uri = f'unix:{guest.folder}/migration-{destination.process.pid}'
            destination.qmp('migrate-incoming', uri=uri)
            started = time.time()
            report = _send(source, uri, timeout)
            loaded = _await_load(destination.qmp, timeout)
            if was_running:
                if loaded != 'running':  # its command line has -S
                    destination.qmp('cont')
                # QEMU's own "downtime" leaves out the destination's load.
                report['pause'] = 1000 * (
                    _time_of(destination.qmp, 'RESUME', started)
                    - _time_of(source, 'STOP', started))
            if has_devices:
                for device in guest.devices:
                    device.earlier_counts = device.totals()
            move_to(guest, destination)
    except LabError as error:
        destination.close(gently=True)
        destination.agent_channel.close()
        source('migrate_cancel')
        if source('query-status')['status'] == 'postmigrate':
            source('cont')
        raise LabError(f'{guest.name} did not migrate: {error}\n'
                       f'{destination.messages}') from None
    guest.spec = dataclasses.replace(guest.spec, **changes)
    return report
