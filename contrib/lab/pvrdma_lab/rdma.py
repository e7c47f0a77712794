# SPDX-License-Identifier: GPL-2.0-or-later
"""Bring two guests' traffic onto the fabric."""

from .guest import Guest
from .host import wait_until

_PORT = 18514


def join_fabric(server: Guest, client: Guest) -> None:
    """One message each way makes two guests that have no peer yet meet."""
    def pingpong(guest: Guest) -> list[str | int]:
        return ['ibv_rc_pingpong', '-g', guest.gid_index(), '-p', _PORT,
                '-n', 1, '-s', 1]

    def have_peers() -> bool:
        return all(guest.counters()['fabric-peers']
                   for guest in (server, client))

    if have_peers():
        return
    with server.serve(pingpong(server), port=_PORT) as listener:
        client.run([*pingpong(client), server.ip])
        listener.wait()
    wait_until(have_peers, f'{server.name} and {client.name} to meet on the '
               'fabric', 5)
