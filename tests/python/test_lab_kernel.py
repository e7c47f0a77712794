# SPDX-License-Identifier: GPL-2.0-or-later
"""The lab's reading of kernel reports, build trees and modules' folders."""

import pathlib
import struct
import sys

import pytest

sys.path.insert(0, str(pathlib.Path(__file__).parents[2] / 'contrib/lab'))

from pvrdma_lab import GuestSpec, LabError, image, reports  # noqa: E402
from pvrdma_lab.image import kbuild, kernel, needs  # noqa: E402

WARNING = 'WARNING: CPU: 0 PID: 93 at bugs.c:9 commit+0x1/0x9 [bugs]'


@pytest.mark.parametrize('prefix', ['', '[    2.5] ', '[ 12.000001][  T93] '])
@pytest.mark.parametrize('line', [
    WARNING,
    'WARNING: bugs.c:9 at commit+0x1/0x9 [bugs], CPU#0: sh/93',
    'WARNING: possible circular locking dependency detected',
    'WARNING: HARDIRQ-safe -> HARDIRQ-unsafe lock order detected',
    'WARNING: bad unlock balance detected!',
    'WARNING: sh/93 still has locks held!',
    'WARNING: suspicious RCU usage',
    '[ BUG: Invalid wait context ]',
    'BUG: KASAN: slab-use-after-free in commit+0x1/0x9 [bugs]',
    'BUG: sleeping function called from invalid context at mutex.c:1',
    'BUG kmalloc-8 (Not tainted): Right Redzone overwritten',
    'UBSAN: shift-out-of-bounds in bugs.c:9:1',
    'kernel BUG at bugs.c:9!',
    'Oops: general protection fault, maybe for address 0x1: 0000 [#1] SMP',
    'general protection fault, maybe for address 0x1: 0000 [#1] SMP',
    'Kernel panic - not syncing: sysrq triggered crash',
    'watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [sh:93]',
    'NMI watchdog: Watchdog detected hard LOCKUP on cpu 1',
    'INFO: task sh:93 blocked for more than 120 seconds.',
    'rcu: INFO: rcu_preempt self-detected stall on CPU',
    'rcu: INFO: rcu_sched detected expedited stalls on CPUs/tasks: { 0 }',
    'unregister_netdevice: waiting for eth0 to become free. Usage count = 2',
])
def test_headline(prefix, line):
    assert reports.find_report('a', ['quiet', prefix + line]).headline == line


@pytest.mark.parametrize('line', [
    'RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable',
    'WARNING: Persistent clock returned invalid value',
    '[Firmware Bug]: TSC doesn\'t count with P0 frequency!',
    'nvme nvme0: DEBUG: a task blocked for more than a moment',
    'INFO: NMI handler (perf_event_nmi_handler) took too long to run: 1 msecs',
    'bugs: loading out-of-tree module taints kernel.',
    'bugs test case [#3] passed',
])
def test_harmless_line(line):
    assert reports.find_report('a', [f'[    2.5] {line}']) is None


def test_flood_keeps_both_ends():
    text = reports.find_report('a', [WARNING] * 9999 + ['the end']).text
    assert text.count('\n') == 450 and text.endswith('the end')
    assert '[9550 lines left out]' in text


def test_overlapping_commands_both_fail(tmp_path):
    console = reports.Console('a', tmp_path / 'log')
    first, second = reports.Watch([console]), reports.Watch([console])
    with open(tmp_path / 'log', 'w', buffering=1) as log:
        log.write(f'--[ cut here ]--\r\nwhy\r\n{WARNING[:9]}')
        assert first.take() == []
        log.write(f'{WARNING[9:]}\r\n')
    report, = first.take()
    assert report.text == f'--[ cut here ]--\nwhy\n{WARNING}'
    later = reports.Watch([console])
    assert [first.take(), second.take(), later.take()] == [[], [report], []]


def test_each_module_of_a_guest_has_its_options():
    wanted = {*kernel.BOOT_MODULES, *GuestSpec(disk=1).all_modules,
              *GuestSpec('rxe').all_modules}
    assert wanted == {*needs.FOR_MODULE, *needs.OPTIONAL_MODULES}


@pytest.fixture
def tree(tmp_path):
    """A kernel without modules, which has all that the boot needs but one."""
    files = {
        '.config': ''.join(f'CONFIG_{option}=y\r\n' for option in
                           ['INFINIBAND', *needs.BUILT_IN[1:]]),
        'include/config/kernel.release': '7.0.0\n',
        'modules.builtin': ''.join(
            f'kernel/{name}.ko\n' for name in needs.FOR_MODULE
            if name not in ('virtio_console', 'rdma_rxe')),
        'modules.builtin.modinfo': '',
        'arch/x86/boot/bzImage': struct.pack(
            '514x4s8xH16x8s', b'HdrS', 0x20, b'7.0.0 (a').decode()}
    for name, text in files.items():
        (tmp_path / 'tree' / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / 'tree' / name).write_text(text)
    return tmp_path / 'tree'


@pytest.mark.parametrize('kind, more', [('pvrdma', []), ('rxe', ['RDMA_RXE'])])
def test_lacking_options_are_named(tree, kind, more):
    with pytest.raises(LabError) as error:
        image.tree_image(tree, tree.parent).check(GuestSpec(kind).all_modules)
    assert str(error.value).endswith(' -e '.join([
        f'scripts/config --file {tree}/.config', needs.BUILT_IN[0],
        'VIRTIO_CONSOLE', *more]))


@pytest.mark.parametrize('file, text, message', [
    ('.config', None, 'no build tree'),
    ('arch/x86/boot/bzImage', None, 'lacks .*CONFIG_VMXNET3'),
    ('arch/x86/boot/bzImage', '', 'is not the Linux 7.0.0'),
    ('include/config/kernel.release', '7.1.0', 'is not the Linux 7.1.0'),
    ('.config', 'CONFIG_MODULES=y', 'has no modules.order: run'),
])
def test_unfinished_tree(tree, file, text, message):
    (tree / file).unlink()
    if text is not None:
        (tree / file).write_text(text)
    with pytest.raises(LabError, match=message):
        image.tree_image(tree, tree.parent)


@pytest.mark.parametrize('name, message', [
    ('.', 'no Kbuild or Makefile'), ('a.c', 'neither a folder nor'),
    ('none.ko', 'there is no'), ('text.ko', 'is no kernel module')])
def test_no_module(tmp_path, name, message):
    (tmp_path / 'text.ko').write_text('text')
    with pytest.raises(LabError, match=message):
        kbuild.is_source(tmp_path / name)
        kbuild.describe([tmp_path / name], tmp_path, [])
