# SPDX-License-Identifier: GPL-2.0-or-later
"""The lab's command line, run by a user who is not root."""

import json
import os
import pathlib
import pty
import re
import signal
import tempfile

import pytest

from helpers import full
from lab_user import NOBODY, new_user
from pvrdma_lab import host, wait_until


@pytest.fixture(scope='module')
def user():
    with new_user() as made:
        yield made


@pytest.fixture(scope='module')
def lab(user):
    """Run an action in a lasting lab: two pvrdma guests, and one with rxe."""
    def act(action, *words, **options):
        return user.lab(action, '--name', act.name, *words, **options)

    act.name = f'test-{os.getpid()}'
    before = user.traces()
    act('up', '-n', 3, '--rxe', 1, '--disk', 8, '--mtu', 9000,
        '--memory', 768)
    yield act
    act('down')
    wait_until(lambda: user.traces() <= before, 'the traces to go')


def by_guest(text):
    lines = {}
    for name, line in re.findall(r'^\[(\w+)\] (.*)$', text, re.MULTILINE):
        lines.setdefault(name, []).append(line)
    return lines


def compile_example(user, compiler, name, *libraries):
    user.run(compiler, '-Wall', '-Werror', '-o', name,
             user.checkout / f'contrib/lab/examples/{name}.c', *libraries)
    return f'./{name}'


def bytes_sent(stats, link):
    return [int(count) for count in re.findall(
        rf'^guest\d +{link} +\d+ +(\d+)', stats, re.MULTILINE)]


def retransmits(stats):
    table = stats[stats.index('retransmits'):].partition('\n\n')[0]
    return sum(int(row.split()[1]) for row in table.splitlines()[1:])


# One command

def test_three_active_ports(user):
    lines = by_guest(user.lab('run', '-n', 3, '--', 'ibv_devinfo').stdout)
    assert sorted(lines) == ['guest0', 'guest1', 'guest2']
    for output in map(''.join, lines.values()):
        assert 'vmw_pvrdma0' in output and 'PORT_ACTIVE' in output


@pytest.mark.parametrize('option, expected', [full([], 1), (['--stock'], 0)],
                         ids=str)
def test_choice_of_provider(user, option, expected):
    out = user.lab('run', '-n', 1, *option, '--', 'ibv_devinfo', '-v').stdout
    assert out.count('hca_core_clock:') == expected


def test_failed_run_has_its_status_and_keeps_logs(user):
    done = user.lab('run', '-n', 2, '--', 'sh', '-c', 'exit 7', status=7)
    folder = user.cache / re.search(r'logs are in (.*)', done.stderr)[1]
    for name in 'guest0', 'guest1':
        assert 'Linux version' in (folder / f'{name}-kernel.log').read_text()


@pytest.mark.parametrize('link, counter', [('fabric', 'fabric'),
                                           full('wire', 'netdev')])
def test_fresh_program_under_loss(user, link, counter):
    echo = compile_example(user, 'gcc', 'echo', '-lrdmacm', '-libverbs')
    out = user.lab('run', '-n', 2, '--link', link, '--loss', 2, '--pair',
                   '--stats', '--', echo).stdout
    assert '[guest1] 200 echoes of 4096 bytes were right' in out
    assert retransmits(out) > 0
    assert len(bytes_sent(out, counter)) == 2


@pytest.mark.parametrize('faults', [('--loss', 2), full(())], ids=str)
def test_fresh_mpi_program(user, faults):
    program = compile_example(user, 'mpicc.openmpi', 'mpi-sum')
    out = user.lab('mpirun', '--launcher', 'mpirun.openmpi', '-n', 2, *faults,
                   '--stats', '--', program).stdout
    for rank in 0, 1:
        assert f'rank {rank} of 2 on guest{rank}: 0 wrong sums' in out
    assert sum(bytes_sent(out, 'fabric') + bytes_sent(out, 'netdev')) > 2 << 20
    assert retransmits(out) > 0 or not faults


@pytest.mark.parametrize('ending', [signal.SIGINT, signal.SIGKILL,
                                    full('timeout')], ids=str)
def test_nothing_is_left_behind(user, ending):
    before, cached = user.traces(), set(user.cache.glob('*/*'))
    timeout = 1 if ending == 'timeout' else 0
    with user.start_lab('run', '-n', 1, '--disk', 1, '--timeout', timeout,
                        '--', 'sh', '-c', 'echo up; sleep 600') as process:
        assert process.stdout.readline() == '[guest0] up\n'
        assert user.traces() > before
        if not timeout:
            process.send_signal(ending)
        assert process.wait(60) == {signal.SIGINT: 130, signal.SIGKILL: -9,
                                    'timeout': 124}[ending]
    wait_until(lambda: user.traces() == before, 'the traces to go')
    assert set(user.cache.glob('*/*')) - cached <= {user.cache / 'guest/lock'}


def test_guest_that_cannot_start_says_why(user):
    done = user.lab('run', '-n', 1, '--property', 'no-such=1', '--', 'true',
                    status=125)
    assert 'guest0 did not start' in done.stderr
    assert 'no-such' in done.stderr


@pytest.mark.full
def test_own_kernel(user):
    image = (user.cache / 'guest/current').resolve()
    done = user.lab('run', '-n', 1, '--cpus', 2, '--kernel', image / 'vmlinux',
                    '--modules', image / 'lib/modules' / image.name,
                    '--print-qemu', '--', 'nproc')
    assert done.stdout == '[guest0] 2\n'
    assert f'-initrd {user.tmp}/' in done.stderr


@pytest.mark.full
def test_capture_and_trace(user):
    user.lab('run', '-n', 2, '--pcap', 'seen', '--logs', 'seen', '--trace',
             'pvrdma_*', '--pair', '--', 'ibv_rc_pingpong', '-g', 1,
             '-s', 100, '-n', 50)
    seen = user.work / 'seen'
    sends = host.run(['tshark', '-r', seen / 'guest1.pcap', '-Y',
                      'infiniband.bth.opcode == 4 && !_ws.malformed'])
    assert len(sends.splitlines()) >= 2 * 50
    assert 'pvrdma_' in (seen / 'guest1-qemu.log').read_text()


@pytest.mark.full
def test_link_of_one_device_of_many(user):
    def act(action, *words, **options):
        return user.lab(action, '--name', f'many-{os.getpid()}', *words,
                        **options)

    def ports():
        return re.findall(r'(?m)^guest0 +(active|port down) +vmw_pvrdma\d +'
                          r'10\.77\.\d\.1 ', act('status').stdout)

    act('up', '-n', 1, '--devices', 8, '--pcap', 'many')
    try:
        assert ports() == ['active'] * 8
        assert len(list((user.work / 'many').glob('guest0*.pcap'))) == 8
        act('fault', '--device', 1, '--device', 'vmw_pvrdma7', '--link-down')
        wait_until(lambda: ports() == ['active', 'port down', *['active'] * 5,
                                       'port down'], 'two ports to go down')
        assert 'no device "8"' in act('fault', '--device', 8, '--link-up',
                                      status=125).stderr
        out = act('exec', '--stats', '--server', 'rping -s -C 1', '--',
                  'rping', '-c', '-V', '-C', 1, '-a', '10.77.5.1').stdout
        assert re.findall(r'guest0/(\w+) +loopback', out) == ['vmw_pvrdma5']
    finally:
        act('down')


@pytest.mark.full
def test_doctor_passes(user):
    assert re.search('ok +a guest: port active.* our provider',
                     user.lab('doctor').stdout)


def test_doctor_says_how_to_mend(user):
    done = user.lab('doctor', status=1, env={
        **user.env, 'PVRDMA_QEMU': '/bin/true', 'PVRDMA_CACHE': '/proc/none',
        'PVRDMA_PROVIDER': '/none'})
    assert re.search('PROBLEM +provider: .*no file', done.stdout)
    assert re.search('PROBLEM +QEMU: .*run scripts/build', done.stdout)
    assert re.search('PROBLEM +cache: .*set PVRDMA_CACHE', done.stdout)


@pytest.mark.parametrize('line, status, message', [
    ('run -n 0 -- true', 2, 'not from 1 to 250'),
    ('run --devices 9 -- true', 2, 'not from 1 to 8'),
    ('run -n 2', 2, 'needs a command'),
    ('run --loss 101 -- true', 2, 'not from 0 to 100'),
    ('run --loss nan -- true', 2, 'not from 0 to 100'),
    ('run -n 1 --rxe 2 -- true', 2, 'more than the 1 guests'),
    ('run --kernel /bin/sh -- true', 2, 'needs --modules'),
    ('run --modules x -- true', 2, 'use --load'),
    ('run -e UNSET -- true', 2, 'UNSET is not set'),
    ('mpirun --loss 1 -- x', 2, 'need -n'),
    ('run --kernel /none --modules /none -- true', 125, 'no kernel at /none'),
    ('exec --name absent -- true', 125, 'is not up'),
])
def test_mistake(user, line, status, message):
    assert message in user.lab(*line.split(), status=status).stderr


def test_version(user):
    assert re.fullmatch(r'pvrdma-lab \d+\.\d+\.\d+\n',
                        user.lab('--version').stdout)


# A lab that stays

def test_arguments_arrive_unchanged(lab):
    words = ['a  b', "it's", '"', '', '--', '$HOME', '*', '-n', 'é\\']
    out = lab('exec', '--on', 1, '--no-labels', '--', 'printf', r'%s\0',
              *words).stdout
    assert out.split('\0') == [*words, '']


def test_guests_know_their_place(lab):
    out = lab('exec', '-e', 'CHOSEN=a b', '--', 'sh', '-c', '''
        echo $PVRDMA_RANK/$PVRDMA_SIZE $PVRDMA_GUESTS
        echo "$CHOSEN" "${TMPDIR-unset}" $(id -u) $(ulimit -l)
        getent hosts guest2 | cut -d' ' -f1
        cd /sys/class/infiniband/$PVRDMA_DEVICE/ports/1
        cat gids/$PVRDMA_GID_INDEX /sys/class/net/eth0/mtu /sys/block/vda/size
        ''').stdout
    assert by_guest(out) == {f'guest{rank}': [
        f'{rank}/3 guest0 guest1 guest2', 'a b unset 0 unlimited', '10.77.0.3',
        f'0000:0000:0000:0000:0000:ffff:0a4d:000{rank + 1}', '9000', '16384']
        for rank in range(3)}


def identities(lab, *options):
    files = ['/etc/hostname', '/etc/machine-id', '/var/lib/dbus/machine-id',
             '/etc/nvme/hostid', '/etc/iscsi/initiatorname.iscsi',
             '/sys/class/dmi/id/product_uuid']
    return by_guest(lab('exec', *options, '--', 'sh', '-ec',
                        'cat "$@"; hostid; /sbin/nvme show-hostnqn', 'sh',
                        *files).stdout)


def test_each_guest_has_its_own_identity(lab):
    found = identities(lab)
    assert [len(set(kind)) for kind in zip(*found.values())] == [3] * 8


def test_only_the_current_directory_is_shared(user, lab):
    outside = pathlib.Path('/var/tmp') / lab.name
    (user.work / 'given').write_text('first\n')
    lab('exec', '--on', 0, '--', 'sh', '-c',
        f'cp given made && touch {outside} /tmp/private /dev/shm/private')
    assert (user.work / 'made').read_text() == 'first\n'
    assert (user.work / 'made').stat().st_uid == NOBODY
    assert not outside.exists()

    (user.work / 'given').write_text('the second\n')
    assert 'the second' in lab('exec', '--on', 0, '--', 'cat', 'given').stdout
    lab('exec', '--on', 1, '--', 'sh', '-c',
        '! test -e /tmp/private && ! test -e /dev/shm/private')


def test_barrier(lab):
    out = lab('exec', '--', 'sh', '-ec', '''
        for round in a b c; do
            echo $round > mark$PVRDMA_RANK
            lab-barrier
            echo $(cat mark0 mark1 mark2)
            lab-barrier
        done''').stdout
    assert list(by_guest(out).values()) == [['a a a', 'b b b', 'c c c']] * 3


def test_first_failure_is_the_status_and_breaks_the_barrier(lab):
    done = lab('exec', '--', 'sh', '-c',
               '[ $PVRDMA_RANK != 1 ] || exit 5; lab-barrier', status=5)
    assert '[guest0] lab-barrier: guest1 has ended' in done.stderr


def test_fresh_program_in_server_and_client_form(user, lab):
    echo = compile_example(user, 'gcc', 'echo', '-lrdmacm', '-libverbs')
    out = lab('exec', '--on', 0, '--on', 1, '--pair', '--', echo).stdout
    assert out == '[guest1] 200 echoes of 4096 bytes were right\n'


def test_lasting_server_with_clients_of_both_kinds(lab):
    out = lab('exec', '--server', 'rping -s -P', '--stop-server', '--',
              'rping', '-c', '-v', '-V', '-C', 3, '-a', 'guest0').stdout
    for name in 'guest1', 'guest2':
        assert sum('ping data' in line for line in by_guest(out)[name]) == 3


def test_timeout_stops_the_command(lab):
    lab('exec', '--timeout', 0.5, '--', 'sleep', 600, status=124)
    lab('exec', '--', 'sh', '-c', '! grep -qsx sleep /proc/*/comm')


def test_unknown_program(lab):
    assert 'absent' in lab('exec', '--', 'absent', status=127).stderr


def test_storage_modules_load(lab):
    lab('exec', '--on', 0, '--', 'modprobe', '--all', 'nvme-rdma',
        'nvmet-rdma', 'rpcrdma', 'nfsd')


def test_shell_reads_a_script(lab):
    done = lab('shell', 'guest1', input='hostname; exit 4\n', status=4)
    assert done.stdout == 'guest1\n'


def test_shell_takes_input_no_faster_than_it_is_read(user, lab):
    wanted = 2 << 20
    with tempfile.TemporaryFile(buffering=0) as script:
        script.write(b'sleep 1; head -c %d | wc -c; exit\n' % wanted)
        script.truncate(1 << 30)
        script.seek(0)
        with user.start_lab('shell', '--name', lab.name,
                            stdin=script) as shell:
            out, _ = shell.communicate(timeout=60)
        assert out == f'{wanted}\n'
        assert script.tell() < wanted + (1 << 20)


def test_shell_on_a_terminal(user, lab):
    ours, theirs = pty.openpty()
    with user.start_lab('shell', '--name', lab.name, stdin=theirs) as shell:
        os.write(ours, b'tty; exit 3\n')
        out, _ = shell.communicate(timeout=60)
    os.close(ours)
    os.close(theirs)
    assert shell.returncode == 3
    assert '/dev/pts/' in out and 'guest0:' in out


def test_labs_do_not_meet(user, lab):
    assert 'is up already' in lab('up', status=125).stderr
    user.lab('run', '-n', 1, '--', 'ping', '-c', 1, '-W', 1, '10.77.0.2',
             status=1)


def test_kill_and_restart(lab):
    lab('exec', '--on', 1, '--', 'sh', '-c', 'echo kept >/dev/vda; sync')
    before = identities(lab, '--on', 1)
    lab('kill', 'guest1')
    assert re.search(r'guest1 +down', lab('status').stdout)
    assert 'is down' in lab('exec', '--on', 1, '--', 'true', status=125).stderr
    lab('restart', 'guest1')
    assert re.findall(r' active .* (ours|stock) ', lab('status').stdout) \
        == ['ours', 'ours', 'stock']
    assert identities(lab, '--on', 1) == before
    assert 'kept' in lab('exec', '--on', 1, '--', 'head', '-c', 5,
                         '/dev/vda').stdout
    lab('exec', '--on', 1, '--on', 0, '--pair', '--', 'ibv_rc_pingpong',
        '-g', 1, '-n', 5)


def test_faults_change_at_run_time(lab):
    def resent():
        stats = json.loads(lab('stats', '--json').stdout)
        return sum(each['counters']['retransmits'] for each in stats.values())

    before = resent()
    try:
        assert re.search(r'guest0 +5.0', lab('fault', '--loss', '5%').stdout)
        lab('exec', '--on', 0, '--on', 1, '--pair', '--', 'ib_write_bw', '-F',
            '-x', 1, '-n', 20)
    finally:
        lab('fault', '--loss', 0)
    assert resent() > before


def test_stats_of_a_command_are_its_own(lab):
    def pingpong():
        return lab('exec', '--on', 0, '--on', 1, '--stats', '--pair', '--',
                   'ibv_rc_pingpong', '-g', 1, '-s', 4000, '-n', 50).stdout

    for out in pingpong(), pingpong():
        sent = sum(bytes_sent(out, 'fabric') + bytes_sent(out, 'netdev'))
        assert 400_000 < sent < 600_000, out
    idle = lab('exec', '--on', 1, '--stats', '--', 'true').stdout
    assert 'no traffic' in idle and 'guest0' not in idle


def test_stats_show_live_qps(user, lab):
    with user.start_lab('exec', '--name', lab.name, '--on', 0, '--on', 1,
                        '--pair', '--', 'ibv_rc_pingpong', '-g', 1, '-e',
                        '-n', 10**8) as load:
        try:
            wait_until(lambda: re.search(r'(?im)^guest1 (?=.* rc\b).* rts\b',
                                         lab('stats').stdout), 'an RC QP')
            with user.start_lab('stats', '--name', lab.name,
                                '--watch') as watch:
                assert any('tx Mb/s' in line for line in watch.stdout)
                watch.terminate()
        finally:
            load.send_signal(signal.SIGINT)
    wait_until(lambda: not re.search(r'(?i) rc\b', lab('stats').stdout),
               'Ctrl-C to end the programs')
