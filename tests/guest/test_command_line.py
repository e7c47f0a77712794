# SPDX-License-Identifier: GPL-2.0-or-later
"""A wrong command line ends QEMU at start, with a message that helps."""

import subprocess

import pytest

from pvrdma_lab.host import find_qemu

VMXNET3 = 'vmxnet3,netdev=net0,romfile=,addr=10.0,multifunction=on'
VIRTIO_NET = VMXNET3.replace('vmxnet3', 'virtio-net-pci')
PVRDMA = 'pvrdma,addr=10.1,netdev=net0'


def start_qemu(folder, *devices):
    return subprocess.run(
        [find_qemu(), '-machine', 'q35', '-nodefaults', '-display', 'none',
         '-S', '-qmp', 'stdio', '-netdev', 'hubport,id=net0,hubid=0',
         '-netdev', 'hubport,id=other,hubid=0',
         *(word for device in devices for word in ('-device', device))],
        input='{"execute": "qmp_capabilities"}{"execute": "quit"}',
        cwd=folder, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize('devices', [
    (VMXNET3, PVRDMA),
    (VMXNET3, 'pvrdma,addr=10.1'),
    (VMXNET3, f'{PVRDMA},fabric=.'),
], ids=['netdev', 'no-netdev', 'fabric'])
def test_right_command_line(tmp_path, devices):
    done = start_qemu(tmp_path, *devices)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize('devices, words', [
    ((PVRDMA,), ['vmxnet3', 'function 0']),
    ((VIRTIO_NET, PVRDMA), ['vmxnet3', 'function 0']),
    (('pvrdma,addr=10.0',), ['vmxnet3', 'function']),
    ((VMXNET3, 'pvrdma,addr=10.1,netdev=nowhere'), ['netdev', 'nowhere']),
    ((VMXNET3, 'pvrdma,addr=10.1,netdev=other'), ['netdev', 'other']),
    ((VMXNET3, f'{PVRDMA},fabric=plain-file'), ['fabric', 'plain-file']),
    ((VMXNET3, f'{PVRDMA},fabric=plain-file/x'), ['fabric', 'plain-file/x']),
], ids=['no-nic', 'wrong-nic', 'at-function-0', 'unknown-netdev',
        'foreign-netdev', 'fabric-is-a-file', 'fabric-under-a-file'])
def test_wrong_command_line(tmp_path, devices, words):
    (tmp_path / 'plain-file').touch()
    done = start_qemu(tmp_path, *devices)
    assert done.returncode == 1, done.stderr
    # QEMU repeats the option before the message.
    message = done.stderr.replace(f'-device {devices[-1]}:', '')
    for word in words:
        assert word in message
