# SPDX-License-Identifier: GPL-2.0-or-later
"""An installed pvrdma works with its checkout gone."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.soak

ROOT = Path(__file__).resolve().parents[2]
# -N needs our provider.
PINGPONG = ['run', '-n', '2', '--pair', '--timeout', '300', '--', 'sh', '-c',
            'exec ibv_rc_pingpong -g "$PVRDMA_GID_INDEX" -n 100 -N "$@"', 'sh']

# This runs in a mount namespace, where overlays take dpkg's changes and the
# checkout is hidden. The user is a new one: no root, and an empty cache.
INSTALL_AND_RUN = '''
    mkdir layers home
    mount -t tmpfs tmpfs layers
    for folder in usr etc var; do
        layer=$PWD/layers/$folder
        mkdir "$layer" "$layer.work"
        mount -t overlay overlay "/$folder" \\
            -o "lowerdir=/$folder,upperdir=$layer,workdir=$layer.work"
    done
    dpkg --install pvrdma.deb
    mount -t tmpfs tmpfs {checkout}
    mount -t tmpfs -o uid=nobody tmpfs home
    cd home
    exec setpriv --reuid=nobody --regid=nogroup --clear-groups \\
        env -i HOME="$PWD" PATH=/usr/bin:/bin pvrdma-lab "$@"
'''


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


def test_meson_install_from_a_clone(tmp_path):
    clone, prefix = tmp_path / 'clone', tmp_path / 'prefix'
    run('git', 'clone', ROOT.as_uri(), clone)
    run('scripts/build', cwd=clone)
    run('meson', 'configure', 'build/contrib', '--prefix', prefix, cwd=clone)
    run('meson', 'install', '-C', 'build/contrib', cwd=clone)
    shutil.rmtree(clone)
    check_pingpong(run(prefix / 'bin/pvrdma-lab', *PINGPONG, cwd=tmp_path))


@pytest.fixture(scope='module')
def package():
    run(ROOT / 'scripts/package')
    [built] = (ROOT / 'build/package').glob('pvrdma_*.deb')
    return built


def test_packaged_programs_describe_themselves(package, tmp_path):
    run('dpkg-deb', '--extract', package, tmp_path)
    programs = list(tmp_path.glob('usr/*bin/*'))
    assert {program.name for program in programs} >= {
        'qemu-system-x86_64-pvrdma', 'pvrdma-lab', 'pvrdma-libvirt',
        'rdma-check', 'rdmacm-mux'}
    assert list(tmp_path.glob('usr/lib/*/libpvrdma-mcast.so'))
    assert (next(tmp_path.glob('usr/lib/*/pvrdma/libpvrdma-rdmav65.so'))
            .resolve().is_file())
    for program in programs:
        assert 'usage' in run(program, '--help').lower()
        assert re.search(r'\d+\.\d+', run(program, '--version'))
        assert list(tmp_path.glob(f'usr/share/man/man?/{program.name}.?.gz'))


def test_installed_package(package):
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)
        shutil.copy(package, f'{scratch}/pvrdma.deb')
        script = INSTALL_AND_RUN.format(checkout=shlex.quote(str(ROOT)))
        sudo = ['sudo', '--non-interactive'] if os.geteuid() else []
        check_pingpong(run(*sudo, 'unshare', '--mount', 'sh', '-ec', script,
                           'sh', *PINGPONG, cwd=scratch))
