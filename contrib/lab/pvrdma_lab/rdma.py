# SPDX-License-Identifier: GPL-2.0-or-later
"""Bring two guests' traffic onto the fabric."""

from .guest import Guest
from .host import wait_until

_PORT = 18514


def join_fabric(server: Guest, client: Guest) -> None:
    """Exchange messages until they go by the fabric, not the wire."""
    def pingpong(guest: Guest) -> list[str | int]:
        return ['ibv_rc_pingpong', '-g', guest.gid_index(), '-p', _PORT,
                '-n', 1, '-s', 1]

    def sent() -> list[int]:
        return [guest.counters()['tx-fabric-packets']
                for guest in (server, client)]

    def exchange() -> bool:
        before = sent()
        with server.serve(pingpong(server), port=_PORT) as listener:
            client.run([*pingpong(client), server.ip])
            listener.wait()
        return all(new > old for new, old in zip(sent(), before))

    wait_until(exchange, f'{server.name} and {client.name} to meet on the '
               'fabric', 30)
