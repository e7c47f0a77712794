# SPDX-License-Identifier: GPL-2.0-or-later
"""Run rdma-check and verbs-cases, and change the network around them."""

import contextlib
import dataclasses
import json
import re
import signal

from helpers import BIN, ROOT
from pvrdma_lab import host, wait_until

LISTENING = '^listening'
# rxe can complete an atomic whose reply was lost, with another rxe too.
FROM_RXE_UNDER_LOSS = ('--ops', 'send,send-imm,write,write-imm,read')
# Every extension that one RC connection can use at once: the client's choices,
# and those that each end makes for itself.
EVERY_TRANSFER = ('--windows', 2, '--zero-based', '--inline', 512, '--ops',
                  'send,send-imm,send-inv,write,write-imm,read,cmp-swap,'
                  'fetch-add,atomic-write')
EVERY_INTERFACE = ('--extended', '--resize-cq', '--iova', '0x7700000000')
# For roce_rules(). The refusal of a window's old key is sent only once.
KEEP_REFUSAL = '@th,64,8 0x11 @th,160,8 0x62 accept'
LOSS = 'numgen random mod 100 < 5 counter drop'


@dataclasses.dataclass(frozen=True)
class Totals:
    transfers: int
    bytes: int
    lost: int


def passed(result):
    """Return the totals of an rdma-check that passed."""
    found = re.search(r'^passed: (\d+) transfers, (\d+) bytes.*?'
                      r'(?:(\d+) lost)?$', result.stdout, re.MULTILINE)
    assert found and not result.status, result.output
    return Totals(*map(int, found.groups(0)))


def build_rdma_check(name, sources, *flags):
    """Make another rdma-check, where guests can see it."""
    program = ROOT / 'build' / f'rdma-check-{name}'
    glib = host.run(['pkg-config', '--cflags', '--libs', 'glib-2.0']).split()
    host.run(['gcc', '-O1', '-D_GNU_SOURCE', f'-DPVRDMA_VERSION="{name}"',
              '-o', program, *sorted(sources.glob('*.c')), *flags, *glib,
              '-libverbs', '-lrdmacm'])
    return program


def check(path, *options, both=(), address=None, timeout=120,
          program='rdma-check'):
    """Run rdma-check to success, with *both* as options of both ends."""
    server, client = path.run(
        [program, *both],
        [program, '--seed', 1, *both, *options, address or path.server.ip],
        output=LISTENING, timeout=timeout)
    assert passed(server) == passed(client)
    return passed(client)


@contextlib.contextmanager
def start_endless_check(path, *options, both=(), address=None,
                        program='rdma-check'):
    """Yield rdma-check's (server, client) once they have connected."""
    with path.server.guest.serve([program, *both],
                                 output=LISTENING) as server, \
            path.client.guest.spawn(
                [program, '--iterations', 0, '--progress', *both,
                 *options, address or path.server.ip]) as client:
        client.wait_for('^connected')
        yield server, client


@contextlib.contextmanager
def checked_load(path, *options, **keywords):
    """Checked transfers run during the block, go on after it, and pass."""
    with start_endless_check(path, *options, **keywords) as (server, client):
        yield
        lines = client.stdout.count('progress')
        wait_until(lambda: client.stdout.count('progress') > lines
                   or not client.running, 'more transfers', 60)
        client.kill(signal.SIGINT)
        assert passed(client.wait()) == passed(server.wait())


def run_cases(guest, group, timeout=120, env=None):
    """Run one case of verbs-cases, or all those below a group."""
    cases = [case for case in host.run([BIN / 'verbs-cases', '-l']).split()
             if f'{case}/'.startswith(f'{group}/')]
    result = guest.run(['verbs-cases', '-r', group], timeout=timeout, env=env)
    ran = re.findall(r'^ok \d+ (\S+)$', result.stdout, re.MULTILINE)
    assert cases and sorted(ran) == sorted(cases)


@contextlib.contextmanager
def ip_changes(place, *changes):
    """Add addresses or routes, such as 'route {} ...', in a guest or bridge.

    They go again after the block.
    """
    def apply(verb, lines):
        place.run(['ip', '-batch', '-'],
                  stdin=''.join(line.format(verb) + '\n' for line in lines))

    apply('add', changes)
    try:
        yield
    finally:
        apply('delete', reversed(changes))


@contextlib.contextmanager
def roce_rules(bridge, *rules, family='bridge'):
    """Apply nftables rules to forwarded RoCE frames.

    Yields a function that returns the packet count of each rule's counter.
    """
    def counts():
        listing = json.loads(bridge.run(['nft', '--json', 'list', 'table',
                                         family, 'roce']))
        return [step['counter']['packets'] for item in listing['nftables']
                for step in item.get('rule', {}).get('expr', [])
                if 'counter' in step]

    bridge.run(['nft', '-f', '-'], stdin='\n'.join([
        f'table {family} roce {{ chain forward {{',
        'type filter hook forward priority 0',
        *(f'udp dport 4791 {rule}' for rule in rules), '}', '}', '']))
    try:
        yield counts
    finally:
        bridge.run(['nft', 'delete', 'table', family, 'roce'])
