# SPDX-License-Identifier: GPL-2.0-or-later
"""The build scripts: their options, the graft, and the counting of tests."""

import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
run_tests = runpy.run_path(str(ROOT / 'scripts/lib/run_tests.py'))


def script(name, *args):
    return subprocess.run([ROOT / 'scripts' / name, *args], text=True,
                          capture_output=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize('name', ['build', 'fresh-root', 'graft', 'lint',
                                  'package', 'test'])
def test_help_and_version(name):
    assert script(name, '--help').stdout.startswith(f'Usage: scripts/{name}')
    assert re.fullmatch(r'pvrdma \d+(\.\d+)+\n',
                        script(name, '--version').stdout)


@pytest.mark.parametrize('command, message', [
    ('build --fast', 'unknown option --fast'),
    ('build --qemu-version', '--qemu-version needs a value'),
    ('build --qemu-version 7.2', '10.0 or 11.1, not 7.2'),
    ('build --qemu-src /nonexistent', 'there is no /nonexistent'),
    ('build --qemu-src /etc', '/etc is not a QEMU source tree'),
    ('test --only all', 'unit, qtest, python or guest, not all'),
    ('lint /nonexistent', 'there is no /nonexistent'),
    ('fresh-root 13', 'name a release and a folder'),
    ('fresh-root 11 /nonexistent', 'the release is 12 or 13, not 11'),
    ('fresh-root 13 /nonexistent all', 'unknown step all'),
])
def test_bad_option_is_explained(command, message):
    done = script(*command.split())
    assert done.returncode == 1
    assert message in done.stderr


def test_provided_package_is_not_missing(tmp_path):
    (tmp_path / 'scripts/packages').mkdir(parents=True)
    (tmp_path / 'scripts/packages/some.txt').write_text(
        '# awk is only ever provided\nawk\nbash\nno-such-package\n')
    missing = subprocess.check_output(
        ['bash', '-c', '. scripts/lib/debian.sh; missing_packages some'],
        cwd=ROOT, env=os.environ | {'ROOT': str(tmp_path)}, text=True)
    assert missing == 'no-such-package\n'


@pytest.mark.parametrize('output', [
    'tool: error: the cause',
    'FAILED: a.o\ncc -c a.c\na.c:1: the cause\n' + '[2/9] more\n' * 50,
], ids=['plain', 'ninja'])
def test_failed_step_shows_its_cause(output, tmp_path):
    done = subprocess.run(
        ['bash', '-o', 'pipefail', '-c', '. scripts/lib/common.sh; LOGS=$1; '
         'step name Title sh -c \'echo "$0"; false\' "$2"',
         'bash', tmp_path, output], cwd=ROOT, text=True, capture_output=True)
    assert done.returncode == 1
    assert 'the cause' in done.stderr
    assert (tmp_path / 'name.log').read_text() == output + '\n'


@pytest.fixture
def tree(tmp_path):
    """As much of a QEMU source tree as the graft looks at."""
    for name, text in {
        'VERSION': '10.0.0\n',
        'configure': '',
        'meson.build': "trace_events_subdirs += [\n    'hw/rtc',\n]\n",
        'hw/Kconfig': 'source rtc/Kconfig\n',
        'hw/meson.build': "subdir('rtc')\n",
        'tests/qtest/meson.build': 'qtest_executables = {}\n',
        'tests/qtest/rtc-test.c': '',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def snapshot(tree):
    return {path: (path.stat().st_mtime_ns, path.read_bytes())
            for path in tree.rglob('*') if path.is_file()}


def test_graft_adds_single_lines(tree):
    assert script('graft', tree).returncode == 0
    assert (tree / 'meson.build').read_text() == (
        "trace_events_subdirs += [\n    'hw/rdma',\n    'hw/rtc',\n]\n")
    assert (tree / 'hw/Kconfig').read_text() == (
        'source rtc/Kconfig\nsource rdma/Kconfig\n')
    assert (tree / 'tests/qtest/rtc-test.c').exists()


def test_second_graft_touches_nothing(tree):
    assert script('graft', tree).returncode == 0
    before = snapshot(tree)
    assert script('graft', tree).returncode == 0
    assert snapshot(tree) == before


def test_graft_replaces_another_checkouts_files(tree):
    assert script('graft', tree).returncode == 0
    ours, theirs = ROOT / 'hw/rdma/Kconfig', tree / 'hw/rdma/Kconfig'
    stat = ours.stat()
    theirs.write_text('#' * stat.st_size)
    os.utime(theirs, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    (tree / 'hw/rdma/stale.c').touch()
    assert script('graft', tree).returncode == 0
    assert theirs.read_text() == ours.read_text()
    assert theirs.stat().st_mtime_ns > stat.st_mtime_ns, 'ninja must see it'
    assert not (tree / 'hw/rdma/stale.c').exists()


def test_graft_leaves_an_unknown_tree_unchanged(tree):
    (tree / 'tests/qtest/meson.build').write_text('# rewritten\n')
    before = snapshot(tree)
    done = script('graft', tree)
    assert done.returncode == 1
    assert 'tests/qtest/meson.build has no line that matches' in done.stderr
    assert snapshot(tree) == before


@pytest.mark.parametrize('shell, timeout, counted', [
    ('echo 1..2; echo ok 1 /a; echo ok 2 /b', 60, '2 passed, 0 failed'),
    ('echo 1..2; echo ok 1 /a; echo not ok 2 /b', 60, '1 passed, 1 failed'),
    ('echo 1..1; echo "ok 1 /a # SKIP no tap"', 60, '0 passed, 1 failed'),
    ('echo 1..3; echo ok 1 /a; kill $$', 60, '1 passed, 2 failed'),
    ('echo 1..1; echo ok 1 /a; exit 23', 60, '1 passed, 1 failed'),
    ('echo 1..0', 60, '0 passed, 1 failed'),
    ('sleep 600', 0.01, '0 passed, 1 failed'),
], ids=['good', 'failure', 'skip', 'crash', 'leak', 'empty', 'hang'])
def test_tap_cases_are_counted(shell, timeout, counted):
    program = run_tests['Program']('t', ['sh', '-c', shell], {}, None, timeout,
                                   True)
    assert str(run_tests['Runner'](1, '').run([program])) == counted


def test_pytest_skips_and_errors_count_as_failed(tmp_path):
    (tmp_path / 'test_sample.py').write_text(
        'import pytest\n'
        'def test_good(): pass\n'
        'def test_bad(): assert False\n'
        'def test_skipped(): pytest.skip()\n'
        'def test_broken(no_such_fixture): pass\n'
        '@pytest.mark.soak\n'
        'def test_long(): pass\n')
    tally = run_tests['run_pytest'](str(tmp_path), ['soak'], '')
    assert str(tally) == '1 passed, 3 failed'


@pytest.mark.soak
def test_qtests_pass_on_qemu_11_1():
    done = script('test', '--only', 'qtest', '--qemu-version', '11.1')
    assert done.returncode == 0, done.stdout + done.stderr
    assert subprocess.check_output(
        [ROOT / 'build/11.1/qemu-system-x86_64', '--version'],
        text=True).startswith('QEMU emulator version 11.1.')
