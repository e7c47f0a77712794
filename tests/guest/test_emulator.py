# SPDX-License-Identifier: GPL-2.0-or-later
"""What the build mends in QEMU's emulator; see scripts/lib/qemu.sh."""

from pvrdma_lab import GuestSpec

READ_WHILE_A_BAR_COMES_AND_GOES = '''
import mmap, os
COMMAND, MEMORY_SPACE, VMXNET3_REVISIONS = 4, 2, 1
slot = '/sys/bus/pci/devices/0000:00:{}.0/'.format
with open(slot('09') + 'resource1', 'r+b') as bar:
    registers = memoryview(mmap.mmap(bar.fileno(), 0)).cast('I')
if not (child := os.fork()):
    os.sched_setaffinity(0, {0})
    config = os.open(slot('08') + 'config', os.O_WRONLY)
    for turn in range(2000):
        os.pwrite(config, bytes([turn % 2 * MEMORY_SPACE]), COMMAND)
    os._exit(0)
os.sched_setaffinity(0, {3})
wrong = 0
while True:
    wrong += sum(registers[0] != VMXNET3_REVISIONS for _ in range(1000))
    if (ended := os.waitpid(child, os.WNOHANG))[0]:
        print(wrong, 'wrong, status', ended[1])
        break
'''


def test_accesses_reach_their_device_while_the_memory_map_changes(boot):
    """Linux sizes BARs as it boots, and a CPU that loses an EOI then hangs."""
    guest, = boot(GuestSpec('rxe', cpus=4, qemu_args=[
        '-device', 'vmxnet3,addr=8', '-device', 'vmxnet3,addr=9']))
    done = guest.run(['python3', '-c', READ_WHILE_A_BAR_COMES_AND_GOES])
    assert done.stdout == '0 wrong, status 0\n'
