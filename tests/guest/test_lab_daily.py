# SPDX-License-Identifier: GPL-2.0-or-later
"""A lab that stays up: its files, what commands leave in it, and migration."""

import json
import os
import pathlib
import re
import shutil
import tempfile

import pytest

from helpers import BIN, ROOT, full
from lab_user import NOBODY, new_user
from pvrdma_lab import wait_until

PROGRAM = '''#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    puts(WORD);
    return argc > 1 && !daemon(1, 0) && pause();
}'''


@pytest.fixture(scope='module')
def user():
    """Guests have their own /tmp, so `outside` is elsewhere."""
    with tempfile.TemporaryDirectory(dir='/var/tmp') as outside, \
            new_user() as made:
        made.outside = pathlib.Path(outside)
        made.shared = made.outside / 'it\'s "shared", $too'
        made.shared.mkdir()
        for folder in made.outside, made.shared:
            os.chown(folder, NOBODY, NOBODY)
        yield made


@pytest.fixture(scope='module')
def lab(user):
    def act(action, *words, **options):
        return user.lab(action, '--name', act.name, *words, **options)

    act.name = f'daily-{os.getpid()}'
    act.start = lambda *words, **options: user.start_lab(
        'exec', '--name', act.name, *words, **options)
    act.sh = lambda line, *words: act('exec', '--on', 0, '--no-labels', '--',
                                      'sh', '-ec', line, *words)
    (user.work / 'link').symlink_to(user.shared)
    act('up', '-n', 2, '--memory', 384, '--share', 'link', '--share', '.')
    yield act
    act('down')


def build(user, program, word):
    user.run('gcc', f'-DWORD="{word}"', '-xc', '-o', program, '-',
             input=PROGRAM)


def test_share_is_writable_and_live(user, lab):
    for word in 'one', 'two':
        (user.shared / 'given').write_text(word)
        assert not lab.sh('cp link/given "$0"/made', user.shared).stderr
        assert (user.shared / 'made').read_text() == word


@pytest.mark.parametrize('words, message', [
    (['absent'], 'there is no folder'),
    (['/etc/passwd'], 'there is no folder'),
    (['/usr/..'], 'guests need their own /'),
    (['/etc'], 'guests need their own /etc'),
    (['/usr'], 'guests need their own /usr'),
    (['/boot', '/home', '/media', '/mnt', '/opt', '/root', '/srv', '/var'],
     'at most 8 folders')])
def test_wrong_share(user, words, message):
    assert message in user.lab('run', *(f'--share={word}' for word in words),
                               '--', 'true', status=125).stderr


def test_files_that_stay_in_a_guest_are_named_once(user, lab):
    result = user.outside / 'a result'
    note = lab('exec', '--', 'touch', result, '/tmp/other', 'kept').stderr
    assert f': /tmp/other, {result} (in guest0, guest1); ' in note
    assert not result.exists()
    assert not lab.sh('test -e "$0"', result).stderr


def test_rebuilt_program_outside(user, lab):
    program = user.outside / 'program'
    lab.sh('! test -e "$0"', program)
    for word in 'one', 'two':
        build(user, program, word)
        assert lab.sh('"$0"', program).stdout == f'{word}\n'


@pytest.mark.parametrize('place', ['outside', full('work')])
def test_rebuilt_program_whose_old_self_runs(user, lab, place):
    program = getattr(user, place) / 'stayer'
    build(user, program, 'old')
    lab.sh('"$0" stay', program)
    build(user, program, 'new')
    assert lab.sh('"$0"', program).stdout == 'new\n'
    build(user, program, 'end')
    assert lab.sh('"$0"; pkill -x stayer; pidwait -x stayer || :',
                  program).stdout == 'end\n'
    assert lab.sh('"$0"; ! grep stayer /proc/mounts',
                  program).stdout == 'end\n'


@pytest.mark.full
@pytest.mark.parametrize('how', ['mv "$0" "$0.old"; cp "$1" "$0"',
                                 'cp "$1" "$0"'])
def test_program_is_replaced_while_it_runs(user, lab, how):
    program, new = user.outside / f'kept{len(how)}', user.outside / 'new'
    build(user, program, 'old')
    build(user, new, 'new')
    lab.sh('"$0" stay', program)
    user.run('sh', '-ec', how, program, new)
    assert lab.sh('"$0"', program).stdout == 'new\n'
    lab.sh('pkill -x "$0"; pidwait -x "$0" || :', program.name)
    assert lab.sh('"$0"', program).stdout == 'new\n'


def test_timeout_leaves_nothing(lab):
    """guest1's command has ended by then, and guest0's has not."""
    out = lab('exec', '--timeout', 4, '--', 'sh', '-c', '''
        env -i setsid --fork sh -c 'rping -s & wait'
        until rdma resource show cm_id | grep LISTEN; do :; done
        [ $PVRDMA_RANK = 1 ] || exec sleep 600''', status=124).stdout
    assert out.count('LISTEN') == 2
    assert not lab('exec', '--', 'sh', '-c', '''pgrep 'rping|sleep'
        rdma resource show cm_id''').stdout


@pytest.mark.full
def test_timeout_ends_fio_and_its_worker(user, lab):
    fio = ['fio', '--name=job', '--ioengine=rdma', '--port=8765', '--bs=4k',
           '--size=64m', '--time_based', '--runtime=600', '--iodepth=2']
    lab('exec', '--timeout', 8, '--server', ' '.join([*fio, '--rw=read']),
        '--', *fio, '--rw=write', '--verb=write', '--hostname=guest0',
        status=124)
    assert not lab('exec', '--', 'sh', '-c', '''pgrep fio
        rdma resource show cm_id; rdma resource show qp type RC''').stdout


def test_migrate_keeps_the_shares(user, lab):
    with lab.start('--on', 1, '--no-labels', '--', 'sh', '-ec', '''
            echo deleted >link/gone; exec <link/gone >link/result
            rm link/gone; echo open >&2
            until [ -e moved ]; do sleep 0.2; done; cat''') as reader:
        try:
            assert reader.stderr.readline() == 'open\n'
            assert re.fullmatch(r'guest1 migrated in .* a pause of \d+ ms\n',
                                lab('migrate', 'guest1').stdout)
        finally:
            (user.work / 'moved').touch()
        assert reader.wait(60) == 0
    assert (user.shared / 'result').read_text() == 'deleted\n'


@pytest.mark.full
def test_migrate_under_traffic_files_and_output(user, lab):
    def stats():
        return json.loads(lab('stats', '--json').stdout)['guest0']

    def sent():
        return stats()['counters']['tx-fabric-bytes']

    shutil.copy(ROOT / 'tests/guest/file_user.py', user.work)
    shutil.copy(BIN / 'rdma-check', user.work)
    lab('fault', '--on', 0, '--seed', 77)
    with lab.start('--on', 0, '--no-labels', '--', '/usr/bin/python3', '-IS',
                   'file_user.py', 0) as files, \
            tempfile.TemporaryFile('w+') as flood, \
            lab.start('--on', 0, '--no-labels', '--', 'sh', '-c',
                      'seq 1000000000 & until [ -e stop ]; do sleep 1; done; '
                      'kill $!', stdout=flood) as counter:
        try:
            assert files.stdout.readline() == '0\n'
            with lab.start('--server', './rdma-check --ack-timeout 20', '--',
                           'sh', '-c', './rdma-check --ack-timeout 20 -n 0 '
                           'guest0 & until [ -e stop ]; do sleep 1; done; '
                           'kill $!; wait $!') as traffic:
                try:
                    start = sent()
                    wait_until(lambda: sent() > start + 10**5, 'traffic')
                    for _ in range(2):
                        before, qemu = sent(), lab('status').stdout
                        lab('migrate', 'guest0')
                        assert lab('status').stdout != qemu
                        assert (after := sent()) >= before
                        wait_until(lambda: sent() > after, 'more traffic')
                finally:
                    (user.work / 'stop').touch()
                out, err = traffic.communicate(timeout=60)
                assert (traffic.returncode, out.count('passed')) == (0, 2), err
        finally:
            (user.work / 'stop').touch()
        assert files.stdout.read().endswith('\nintact\n'), files.stderr.read()
        assert counter.wait(60) == 0
        flood.seek(0)
        lines = flood.read().split('\n')[:-1]
        assert lines and lines == list(map(str, range(1, len(lines) + 1)))
    assert re.search(r'guest0 .* 77 ', lab('fault').stdout)


def test_migrate_needs_a_guest_that_runs(lab):
    assert 'no guest "7"' in lab('migrate', 7, status=125).stderr
    lab('kill', 1)
    assert 'is down' in lab('migrate', 1, status=125).stderr
