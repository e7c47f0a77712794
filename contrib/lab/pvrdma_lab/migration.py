# SPDX-License-Identifier: GPL-2.0-or-later
"""Move a guest from one QEMU to another."""

import dataclasses
from typing import TYPE_CHECKING, Any

from .errors import LabError
from .host import wait_until
from .qemu import Qemu

if TYPE_CHECKING:
    from .guest import Guest


def incoming(guest: 'Guest', **changes: Any) -> Qemu:
    """Start a QEMU that awaits this guest; *changes* alter the spec."""
    return Qemu(guest.site, dataclasses.replace(guest.spec, **changes),
                guest.index, guest.folder, ['-incoming', 'defer'])


def move_to(guest: 'Guest', destination: Qemu) -> None:
    """End the present QEMU, and carry on in one that has its state."""
    source, guest.qemu = guest.qemu, destination
    guest.agent.continue_on(destination.agent_channel)
    source.close()
    guest.agent.wait_for_channel(destination.agent_channel)


def migrate(guest: 'Guest', timeout: float, **changes: Any) -> dict[str, Any]:
    def final_report() -> dict[str, Any] | None:
        report: dict[str, Any] = guest.qmp('query-migrate')
        done = report['status'] in ('completed', 'failed', 'cancelled')
        return report if done else None

    def loaded() -> bool:
        status: str = destination.qmp('query-status')['status']
        return status != 'inmigrate'

    destination = incoming(guest, **changes)
    try:
        with guest.agent.quiet():
            uri = f'unix:{guest.folder}/migration-{destination.process.pid}'
            destination.qmp('migrate-incoming', uri=uri)
            guest.qmp('migrate', uri=uri)
            report = wait_until(final_report, 'the migration', timeout)
            if report['status'] != 'completed':
                raise LabError(report.get('error-desc', report['status']))
            wait_until(loaded, 'the destination', timeout)
            move_to(guest, destination)
    except LabError as error:
        destination.close(gently=True)
        destination.agent_channel.close()
        guest.qmp('migrate_cancel')
        if guest.qmp('query-status')['status'] == 'postmigrate':
            guest.qmp('cont')
        raise LabError(f'{guest.name} did not migrate: {error}\n'
                       f'{destination.messages}') from None
    guest.spec = dataclasses.replace(guest.spec, **changes)
    return report
