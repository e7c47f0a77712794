# SPDX-License-Identifier: GPL-2.0-or-later
"""From the lab's command line to a request, and through its socket."""

import json
import os

import pytest

from pvrdma_lab import LabError
from pvrdma_lab.cli import options, wire

ODD = os.fsdecode(b'a, "b"\n\xff')


def request_of(*words):
    return options.parse(list(words), '0').request


@pytest.mark.parametrize('words', [
    ['exec', '--on', '1', '-e', f'A={ODD}', '--server', ODD, '--', ODD, '--'],
    ['mpirun', '--timeout', '0.5', '--stats', '--', 'x'],
    ['fault', '--device', '1', '--loss', '0.5%', '--link-up'],
    ['shell'], ['status'], ['stats', '--json'], ['kill', '0'], ['down'],
], ids=lambda words: words[0])
def test_request_arrives_unchanged(words, tmp_path, monkeypatch):
    (tmp_path / ODD).mkdir()
    monkeypatch.chdir(tmp_path / ODD)
    request = request_of(*words)
    assert wire.decode(wire.encode(request)) == request


def test_only_the_faults_given_change():
    faults = request_of('fault', '--loss', '0.5%', '--link-up').faults
    assert faults.properties == {'fault-loss': 5000, 'fault-link-down': False}


@pytest.mark.parametrize('message', [
    None, [], {}, {'action': 'dance'}, {'action': 'kill'},
    {'action': 'kill', 'guest': 0}, {'action': 'down', 'more': 1},
    {'action': 'fault', 'on': '0', 'device': [], 'faults': {}},
    {'action': 'fault', 'on': [], 'device': [], 'faults': {'loss': '1'}},
], ids=str)
def test_request_of_another_version_is_refused(message):
    with pytest.raises(LabError, match='another version'):
        wire.decode(json.dumps(message).encode())
