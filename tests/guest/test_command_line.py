# SPDX-License-Identifier: GPL-2.0-or-later
"""A wrong command line ends QEMU at start, with a message that helps."""

import os
import subprocess

import pytest

from pvrdma_lab.host import find_qemu

VMXNET3 = 'vmxnet3,netdev=net0,romfile=,addr=10.0,multifunction=on'
VIRTIO_NET = VMXNET3.replace('vmxnet3', 'virtio-net-pci')
PVRDMA = 'pvrdma,addr=10.1,netdev=net0'
OTHER_USER = 4711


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
    ((VMXNET3, f'{PVRDMA},fabric-share-ram=on'), ['needs fabric=']),
    ((VMXNET3, f'{PVRDMA},fabric=.,fabric-share-ram=on'),
     ['pc.ram', 'memory-backend-memfd']),
], ids=['no-nic', 'wrong-nic', 'at-function-0', 'unknown-netdev',
        'foreign-netdev', 'fabric-is-a-file', 'fabric-under-a-file',
        'sharing-without-fabric', 'sharing-private-ram'])
def test_wrong_command_line(tmp_path, devices, words):
    (tmp_path / 'plain-file').touch()
    done = start_qemu(tmp_path, *devices)
    assert done.returncode == 1, done.stderr
    # QEMU repeats the option before the message.
    message = done.stderr.replace(f'-device {devices[-1]}:', '')
    for word in words:
        assert word in message


def make_folder(path, owner, mode):
    path.mkdir()
    os.chown(path, owner, OTHER_USER)
    path.chmod(mode)


@pytest.mark.parametrize('mode', [0o700, 0o755, 0o1770, 0o3770], ids=oct)
def test_fabric_folder_of_our_own(tmp_path, mode):
    make_folder(tmp_path / 'folder', 0, mode)
    done = start_qemu(tmp_path, VMXNET3, f'{PVRDMA},fabric=folder')
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize('name', ['folder', 'link'])
@pytest.mark.parametrize('owner, mode, cause', [
    (OTHER_USER, 0o777, f'belongs to user {OTHER_USER}'),
    (OTHER_USER, 0o700, f'belongs to user {OTHER_USER}'),
    (OTHER_USER, 0o1770, f'belongs to user {OTHER_USER}'),
    (0, 0o1777, 'every user can write'),
    (0, 0o770, 'not sticky'),
])
def test_fabric_folder_that_others_control(tmp_path, name, owner, mode, cause):
    make_folder(tmp_path / 'folder', owner, mode)
    (tmp_path / 'link').symlink_to('folder')
    done = start_qemu(tmp_path, VMXNET3, f'{PVRDMA},fabric={name}')
    assert done.returncode == 1 and cause in done.stderr
    assert not os.listdir(tmp_path / 'folder')
