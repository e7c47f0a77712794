# SPDX-License-Identifier: GPL-2.0-or-later
"""Starting pvrdma-server, and Debian's own QEMU with no guest in it."""

import contextlib
import json
import os
import pathlib
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
SERVER = ROOT / 'build/bin/pvrdma-server'
MAC = 'mac=52:54:00:00:00:01'
NOBODY = 65534


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=300,
                          **options)


@pytest.fixture(scope='module')
def qemu():
    found = run(ROOT / 'scripts/lib/distribution-qemu')
    assert not found.returncode, found.stderr
    return [found.stdout.strip(), '-machine', 'q35', '-nodefaults', '-S',
            '-display', 'none', '-netdev', 'hubport,id=net0,hubid=0',
            '-monitor', 'stdio']


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as parent:
        yield pathlib.Path(parent, 'it\'s "a", $place')


@contextlib.contextmanager
def serving(folder, *words, program=SERVER, **options):
    """Yield the server, and the options that it prints."""
    with subprocess.Popen([program, folder, MAC, '--memory', '64M', *words],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          text=True, **options) as server:
        try:
            assert 'ready' in server.stderr.readline()
            printed = os.read(server.stdout.fileno(), 1 << 16).decode()
            yield server, shlex.split(printed.replace('\\\n', ''))
        finally:
            server.kill()


def without(options, *patterns):
    return [word for pair in zip(options[::2], options[1::2]) for word in pair
            if not any(pattern in ' '.join(pair) for pattern in patterns)]


def start(qemu, options, command='info pci'):
    return run(*qemu, *options, input=f'{command}\nquit\n')


def test_one_qemu_after_another(qemu, folder):
    with serving(folder) as (server, options):
        with subprocess.Popen([*qemu, *options], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, text=True) as first:
            first.stdin.write('info pci\n')
            first.stdin.flush()
            assert any('15ad:0820' in line for line in first.stdout)
            assert 'without KVM' in server.stderr.readline()
            assert start(qemu, options).returncode == 1
            assert 'another QEMU has the device' in server.stderr.readline()
            first.kill()
        assert 'QEMU has gone' in server.stderr.readline()
        assert '15ad:0820' in start(qemu, options).stdout
        server.send_signal(signal.SIGTERM)
        assert server.wait(30) == 0
    assert not list(folder.iterdir())


@pytest.mark.parametrize('left_out, added, advice', [
    (['memory-backend'], [], 'memory is not shared'),
    (['memory-backend-memfd'],
     ['-object', 'memory-backend-memfd,id=ram,size=64M,share=off'],
     'memory is not shared'),
    (['-blockdev'], [], 'keeps it from migrating'),
    (['-nic', '-wire'], [], 'lacks the chardevs and filters')])
def test_qemu_does_not_start_without(qemu, folder, left_out, added, advice):
    with serving(folder) as (server, options):
        assert start(qemu, without(options, *left_out) + added).returncode == 1
        assert advice in server.stderr.readline()
        assert '15ad:0820' in start(qemu, options).stdout


@pytest.mark.parametrize('command', ['migrate file:/dev/null', 'savevm state'])
def test_qemu_refuses_to_leave_the_device_behind(qemu, folder, command):
    with serving(folder) as (_, options):
        assert ("'pvrdma-server-rdma0' does not support live migration"
                in start(qemu, options, command).stdout)


def test_restart_after_a_kill(folder):
    for _ in range(2):
        with serving(folder):
            assert run(SERVER, '--get', 'mtu', folder).stdout == '1500\n'
    assert 'cannot reach a server' in run(SERVER, '--get', 'mtu',
                                          folder).stderr


def test_second_server_harms_nothing(folder):
    capture = folder.parent / 'capture'
    capture.write_text('precious')
    with serving(folder):
        assert 'another server' in run(SERVER, folder, MAC,
                                       f'pcap={capture}').stderr
        assert run(SERVER, '--get', 'qps', folder).returncode == 0
    assert capture.read_text() == 'precious'


def test_no_root_and_systemd(folder):
    os.chown(folder.parent, NOBODY, NOBODY)
    program = shutil.copy(SERVER, folder.parent)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(folder.parent / 'notify'))
        systemd.settimeout(30)
        os.chown(path, NOBODY, NOBODY)
        with serving(folder, program=program, user=NOBODY, group=NOBODY,
                     umask=0, env={'NOTIFY_SOCKET': path}):
            assert systemd.recv(100) == b'READY=1'
            assert not any(place.stat().st_mode & 0o077
                           for place in [folder, *folder.iterdir()])


def test_properties(folder):
    def get(name):
        return json.loads(run(SERVER, '--get', name, folder).stdout)

    def change(text):
        return run(SERVER, '--set', text, folder, cwd=folder.parent).stderr

    with serving(folder, 'dev-caps-max-mr-size=2G', 'dev-caps-max-qp=0x40'):
        assert get('dev-caps-max-mr-size') == 2 << 30
        assert get('dev-caps-max-qp') == 64
        assert get('counters')['doorbell-traps'] == 0
        assert not change('fault-loss=5') + change('pcap=a b.pcap')
        assert 'only as the server starts' in change('fabric=/tmp')
        assert change('fault-loss=1000001') and change('pcap=no/folder')
        assert get('fault-loss') == 5
        assert get('pcap') == str(folder.parent / 'a b.pcap')


@pytest.mark.parametrize('words, status, advice', [
    ([], 2, 'mac='),
    (['mac=52:54:00:00:00'], 2, "NIC's address"),
    (['mac=53:54:00:00:00:01'], 2, "NIC's address"),
    ([MAC, 'mtu=9001'], 2, 'from 60 to 9000'),
    ([MAC, 'ibdev=rxe0'], 2, "no property 'ibdev'"),
    ([MAC, 'netdev=net0'], 2, 'goes in --netdev'),
    ([MAC, 'fabric'], 2, 'not NAME=VALUE'),
    ([MAC, '--id', 'a,b'], 2, 'an id is'),
    ([MAC, 'fabric-share-ram=on'], 1, 'needs fabric=')])
def test_wrong_arguments(folder, words, status, advice):
    result = run(SERVER, folder, *words)
    assert (result.returncode, result.stdout) == (status, '')
    assert advice in result.stderr


def test_folder_that_others_can_write(folder):
    folder.mkdir()
    folder.chmod(0o1777)
    assert 'others can write' in run(SERVER, folder, MAC).stderr
