# SPDX-License-Identifier: GPL-2.0-or-later
"""Bring two guests' traffic onto the fabric."""

from .guest import Guest
from .host import wait_until

_PORT = 18514


def join_fabric(server: Guest, client: Guest) -> None:
    """Send messages between two guests that have no peer, until they meet.

    Probes go only with traffic, and not at once after a round has failed.
    """
    def pingpong(guest: Guest) -> list[str | int]:
        return ['ibv_rc_pingpong', '-g', guest.gid_index(), '-p', _PORT,
                '-n', 1, '-s', 1]

    def have_peers() -> bool:
        return all(guest.counters()['fabric-peers']
                   for guest in (server, client))

    def meet() -> bool:
        if not have_peers():
            with server.serve(pingpong(server), port=_PORT) as listener:
                client.run([*pingpong(client), server.ip])
                listener.wait()
        return have_peers()

    wait_until(meet, f'{server.name} and {client.name} to meet on the fabric',
               10)
