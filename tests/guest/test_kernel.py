# SPDX-License-Identifier: GPL-2.0-or-later
"""Kernel work in the lab: reports of bugs, outside modules, trees and gdb."""

import contextlib
import os
import re
import shlex

import pytest

from bug_module import EDITION, commit, make_tree, write_module
from helpers import ROOT
from lab_user import NOBODY, new_user
from pvrdma_lab import Cluster, GuestGone, GuestSpec, KernelBug, host
from pvrdma_lab.image import ensure_image

MODULE = "it's a module"


def give(folder):
    host.run(['chown', '-hR', NOBODY, folder])
    return folder


@pytest.fixture(scope='module')
def user():
    with new_user() as made:
        headers = ensure_image().headers().parents[2]
        host.run(['cp', '-a', headers, made.cache / 'guest'])
        give(write_module(made.work / MODULE))
        yield made


@contextlib.contextmanager
def lasting_lab(user, name, *options):
    def act(action, *words, **more):
        return user.lab(action, '--name', f'{name}-{os.getpid()}', *words,
                        **more)

    def sh(guest, line, **more):
        return act('exec', '--on', guest, '--no-labels', '--', 'sh', '-c',
                   line, **more)

    act.sh = sh
    act('up', *options)
    yield act
    act('down')


@pytest.fixture(scope='module')
def lab(user):
    with lasting_lab(user, 'kernel', '--load', MODULE, '--qemu-arg',
                     "-smbios 'type=1,product=a test'", '--append',
                     'quiet kfence.sample_interval=500') as act:
        yield act


def assert_report(text, guest, *parts):
    assert text.count(' reported a bug:') == 1, text
    report = text[text.index(f'the kernel of {guest} reported a bug:'):]
    for part in parts:
        assert part in report, text


def test_options_reach_the_guest(lab):
    assert lab.sh(1, f'''cat {EDITION} /sys/class/dmi/id/product_name
        cat /sys/module/kfence/parameters/sample_interval
        cat /sys/kernel/tracing/current_tracer
        ls -d /sys/kernel/debug/dynamic_debug''').stdout.splitlines() == [
            'first', 'a test', '500', 'nop', '/sys/kernel/debug/dynamic_debug']


def test_warning_fails_one_command(lab):
    done = lab.sh(0, f'dmesg -n 1; {commit("warn")}', status=125)
    assert_report(done.stderr, 'guest0', 'cut here', '] success',
                  'WARNING: CPU', 'commit+', 'end trace')
    assert lab.sh(0, 'true').stderr == ''


def test_warning_in_another_guest(lab):
    done = lab.sh(0, shlex.join(['lab-rsh', 'guest1', commit('warn')]),
                  status=125)
    assert_report(done.stderr, 'guest1', 'WARNING: CPU', 'end trace')


@pytest.mark.full
def test_warning_under_mpirun(lab):
    done = lab('mpirun', '--launcher', 'sh', '--no-rdma-check', '--', '-c',
               commit('warn'), status=125)
    assert_report(done.stderr, 'guest0', 'WARNING: CPU', 'end trace')


@pytest.mark.full
@pytest.mark.parametrize('kind, knob, value, headline', [
    ('hang', '/proc/sys/kernel/hung_task_timeout_secs', 1, 'blocked for more'),
    ('stall', '/sys/module/rcupdate/parameters/rcu_cpu_stall_timeout', 3,
     'INFO: rcu_preempt'),
    ('free', '/sys/module/kfence/parameters/sample_interval', 500,
     'BUG: KFENCE: use-after-free')])
def test_other_kinds(lab, kind, knob, value, headline):
    done = lab.sh(0, f'usual=$(cat {knob}); echo {value} >{knob}; '
                  f'{commit(kind)}; echo $usual >{knob}', status=125)
    assert headline in done.stderr
    assert re.search(r'commit\S*\+0x.*\[bugs\]', done.stderr), done.stderr


@pytest.mark.full
def test_reload(user, lab):
    source = user.work / MODULE / 'bugs.c'
    source.write_text('#error unfinished\n')
    done = lab('load', MODULE, status=125)
    assert f'{source}:1:2: error: #error unfinished' in done.stderr
    write_module(source.parent, 'second')
    lab('load', '--on', 0, source.with_suffix('.ko'))
    lab('load', '--on', 1, MODULE, "edition=it's $a b")
    assert lab.sh(0, f'cat {EDITION}').stdout == 'second\n'
    assert lab.sh(1, f'cat {EDITION}').stdout == "it's $a b\n"


@pytest.mark.full
def test_driver_is_replaced(user, lab):
    driver, = user.cache.glob('guest/current/lib/modules/*/extra/*.ko')
    changed = user.work / driver.name
    changed.write_bytes(driver.read_bytes().replace(b'attached to device',
                                                    b'ATTACHED to device'))
    lab('load', '--on', 1, changed)
    assert lab.sh(1, '''rmmod vmw_pvrdma && modprobe vmw_pvrdma &&
        dmesg | grep -c "ATTACHED to"''').stdout == '2\n'


def test_oops_is_told_whole(lab):
    done = lab.sh(1, commit('oops'), status=125)
    assert_report(done.stderr, 'guest1', 'BUG: kernel NULL pointer', 'Oops',
                  'RIP: 0010:commit', 'Call Trace', 'Kernel panic')
    assert 'status 0' not in done.stderr
    assert lab('exec', '--', 'true').stderr == ''


@pytest.mark.full
def test_restart_replaces_a_module_in_use(user, lab):
    stock, = user.cache.glob('guest/current/lib/modules/**/rdma_cm.ko')
    changed = user.work / stock.name
    changed.write_bytes(re.sub(rb'(?s)(?<=\x03\0\0\0GNU\0).{20}',
                               b'a build id of my own', stock.read_bytes()))
    done = lab('load', '--on', 0, changed, status=125)
    assert 'in use' in done.stderr and 'restart guest0' in done.stderr
    lab('restart', 0)
    lab.sh(0, f'test -e {EDITION} && grep -q "of my own" '
           '/sys/module/rdma_cm/notes/.note.gnu.build-id')


@pytest.mark.full
def test_our_fixtures_see_reports(guests):
    guest, = guests.boot(GuestSpec(programs=[]))
    assert guests.faults() == []
    guest.run('echo "<6>BUG: KASAN: made up" >/dev/kmsg')
    fault, = guests.faults()
    assert_report(fault, guest.name, 'BUG: KASAN: made up')


@pytest.mark.full
def test_python_api(tmp_path):
    with pytest.raises(KernelBug) as at_the_end, Cluster() as cluster:
        built = cluster.build_modules(write_module(tmp_path))
        guest, = cluster.boot(GuestSpec('rxe', own_modules=built))
        guest.run(commit('warn'))
        report, = cluster.kernel_reports()
        assert report.headline.startswith('WARNING: CPU')
        assert cluster.kernel_reports() == []
        with pytest.raises(GuestGone) as first:
            guest.run(commit('bug'))
        with pytest.raises(GuestGone) as later:
            guest.run('true')
    for error in first, at_the_end:
        assert_report(str(error.value), 'guest0', 'kernel BUG at', 'panic')
        assert 'WARNING' not in str(error.value)
    assert str(later.value) == 'guest0: `true`: guest0 has crashed'


@pytest.mark.full
def test_gdb(user):
    with user.start_lab('run', '-n', 1, '--gdb', '--load', MODULE, '--',
                        'sh', '-c', commit('warn')) as run, \
            contextlib.ExitStack() as stack:
        stack.callback(run.kill)
        said = run.stderr.readline() + run.stderr.readline()
        assert 'starts when gdb connects' in said
        debug = shlex.split(re.search('run: (gdb .*)', said)[1])
        assert user.run('ss', '-Hlntup').stdout.count('qemu') == 0
        assert os.stat(os.path.dirname(debug[-1]) + '/..').st_mode & 0o77 == 0
        # After an interrupt, the guest would stop at the same place again.
        out = user.run(*debug, '--batch', *(
            f'-ex={command}' for command in [
                'tbreak commit', 'tbreak ib_wc_status_msg', 'tbreak __warn',
                'continue', 'continue', 'continue', 'detach'])).stdout
        told = run.communicate(timeout=60)[1]
    assert re.search(r'commit \(kind=.*"warn\\n".*bugs.c:\d+', out), out
    assert 'in ib_wc_status_msg ()' in out and 'in __warn ()' in out, out
    assert run.returncode == 125
    assert_report(told, 'guest0', 'WARNING: CPU')


@pytest.mark.full
def test_build_tree(user):
    (user.home / 'linux').mkdir()
    tree = make_tree(user.home / 'linux', GuestSpec().all_modules)
    module = write_module(user.work / 'for the tree', 'tree')
    give(module)
    with lasting_lab(user, 'tree', '-n', 1, '--kernel', tree, '--load',
                     module) as lab:
        assert lab.sh(0, f'cat {EDITION}; modprobe nvme_rdma',
                      status=1).stdout == 'tree\n'
        driver = tree / 'vmw_pvrdma.ko'
        rebuilt = driver.read_bytes().replace(b'attached to', b'ATTACHED to')
        driver.unlink()
        driver.write_bytes(rebuilt)
        lab('restart', 0)
        lab.sh(0, 'dmesg | grep "ATTACHED to"')
    assert not list(user.cache.glob('pvrdma-lab-*'))


@pytest.mark.full
def test_page(user):
    """It follows the page from a changed module to its test, as typed."""
    page = (ROOT / 'docs/kernel.md').read_text().split('\n## ')[1]
    fetch, change, test, bug = re.findall(r'(?ms)^```sh\n(.*?)^```', page)

    def shell(script, **options):
        return user.run('bash', '-ec', f'cd ~/pvrdma\n{script}', **options)

    shell(fetch + change)
    out = shell(test).stdout
    assert '[guest1] 4 MiB were written, and read back right' in out
    assert re.search(r'(?m)^\[guest1\] .*my own ctrl', out), out
    sent = re.findall(r'(?m)^guest\d +fabric +\d+ +(\d+)', out)
    assert [int(count) > 4 << 20 for count in sent] == [True, True], out
    assert_report(shell(bug + test, status=125).stderr, 'guest1',
                  'WARNING: CPU', 'nvme_rdma_queue_rq')
