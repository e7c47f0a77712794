# SPDX-License-Identifier: GPL-2.0-or-later
"""An installed pvrdma works with its checkout gone.

scripts/fresh-root installs the package, and makes the OCI image.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# -N needs our provider.
PINGPONG = ['run', '-n', '2', '--pair', '--timeout', '300', '--', 'sh', '-c',
            'exec ibv_rc_pingpong -g "$PVRDMA_GID_INDEX" -n 100 -N "$@"', 'sh']
PROGRAMS = {'pvrdma-lab', 'pvrdma-libvirt', 'pvrdma-server', 'rdma-check',
            'rdmacm-mux'}
AS_NOBODY = ['setpriv', '--reuid=nobody', '--regid=nogroup', '--clear-groups',
             'env', '-i', 'PATH=/usr/bin:/bin']


def run(*argv, cwd=None):
    """Run a command as a user would: with no variable of scripts/test."""
    env = {name: value for name, value in os.environ.items()
           if name not in ('PYTHONPATH', 'PVRDMA_QEMU')}
    done = subprocess.run(argv, cwd=cwd, env=env, text=True, timeout=3600,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    return done.stdout


def check_pingpong(output):
    finished = re.findall(r'(guest\d)\W+100 iters in', output)
    assert sorted(finished) == ['guest0', 'guest1'], output


def check_programs(prefix, wanted):
    programs = list(prefix.glob('*bin/*'))
    assert {program.name for program in programs} >= wanted
    assert list(prefix.glob('lib*/**/libpvrdma-mcast.so'))
    assert (next(prefix.glob('lib*/**/pvrdma/libpvrdma-rdmav65.so'))
            .resolve().is_file())
    for program in programs:
        assert 'usage' in run(program, '--help').lower()
        assert re.search(r'\d+\.\d+', run(program, '--version'))
        assert list(prefix.glob(f'share/man/man?/{program.name}.*'))


@pytest.fixture
def nobodys_checkout():
    with tempfile.TemporaryDirectory() as folder:
        run('rsync', '--archive', '--exclude=/.git', '--exclude=/build',
            '--chown=nobody:nogroup', f'{ROOT}/', folder)
        yield Path(folder)


def test_user_installs_after_root(nobodys_checkout):
    def install(prefix, *user):
        run(*user, 'meson', 'install', '-C', 'build', '--no-rebuild',
            '--tags=man', '--destdir', nobodys_checkout / prefix,
            cwd=nobodys_checkout)
        assert list(nobodys_checkout.glob(f'{prefix}/**/pvrdma-lab.1'))

    run(*AS_NOBODY, 'meson', 'setup', 'build', cwd=nobodys_checkout)
    install('by-root')
    install('by-user', *AS_NOBODY)


def test_user_builds_after_root(nobodys_checkout):
    step = ['bash', '-eo', 'pipefail', '-c', '. scripts/lib/common.sh; '
            'locked build/lock step name Title echo "$0"']
    run(*step, 'root', cwd=nobodys_checkout)
    run(*AS_NOBODY, 'HOME=/nonexistent', *step, 'user', cwd=nobodys_checkout)
    assert (nobodys_checkout / 'build/logs/name.log').read_text() == 'user\n'


@pytest.mark.full
def test_plain_meson_needs_no_script_or_test(tmp_path):
    clone, prefix = tmp_path / 'clone', tmp_path / 'prefix'
    run('git', 'clone', ROOT.as_uri(), clone)
    for folder in 'debian', 'scripts', 'tests':
        shutil.rmtree(clone / folder)
    run('meson', 'setup', '--prefix', prefix, 'build', cwd=clone)
    run('meson', 'install', '-C', 'build', cwd=clone)
    shutil.rmtree(clone)
    check_programs(prefix, PROGRAMS)


@pytest.mark.soak
def test_meson_install_from_a_clone(tmp_path):
    clone, prefix = tmp_path / 'clone', tmp_path / 'prefix'
    run('git', 'clone', ROOT.as_uri(), clone)
    run('scripts/build', cwd=clone)
    run('meson', 'configure', 'build/contrib', '--prefix', prefix, cwd=clone)
    run('meson', 'install', '-C', 'build/contrib', cwd=clone)
    shutil.rmtree(clone)
    check_pingpong(run(prefix / 'bin/pvrdma-lab', *PINGPONG, cwd=tmp_path))


@pytest.mark.soak
def test_packaged_programs_describe_themselves(tmp_path):
    run(ROOT / 'scripts/package')
    [package] = (ROOT / 'build/package').glob('pvrdma_*.deb')
    run('dpkg-deb', '--extract', package, tmp_path)
    check_programs(tmp_path / 'usr', {*PROGRAMS, 'qemu-system-x86_64-pvrdma'})
