# SPDX-License-Identifier: GPL-2.0-or-later
"""The lab's switch, with sockets in place of QEMUs."""

import contextlib

from pvrdma_lab import Switch


def broadcast(source):
    return (12).to_bytes(4, 'big') + b'\xff' * 6 + bytes([source] * 6)


def test_frames_stay_in_their_segment():
    with contextlib.closing(Switch()) as switch:
        a0, b0, a1, b1 = (switch.plug(segment).channel
                          for segment in (0, 0, 1, 1))
        # The last port speaks first, so all are plugged in by then.
        for number, (sender, receiver) in enumerate(
                [(b1, a1), (b0, a0), (a1, b1), (a0, b0)]):
            sender.sendall(broadcast(number))
            receiver.settimeout(60)
            assert receiver.recv(100) == broadcast(number)
