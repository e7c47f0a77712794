# SPDX-License-Identifier: GPL-2.0-or-later
"""scripts/lab in the hands of a user who is not root."""

import contextlib
import os
import pathlib
import shutil
import signal
import subprocess

from helpers import ROOT
from pvrdma_lab import host, provider
from pvrdma_lab.image import ensure_image

NOBODY = 65534


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


class User:
    """The real checkout and cache may be closed to others, so it has copies.

    Everything that the lab starts inherits TMPDIR, which tells it apart.
    """

    def __init__(self, home):
        self.home = home
        self.work = home / 'work, with a space'
        self.tmp = home / 'tmp'
        self.cache = home / '.cache/pvrdma'
        self.checkout = home / 'pvrdma'
        self.env = {'PATH': '/usr/bin:/bin', 'HOME': str(home),
                    'TMPDIR': str(self.tmp), 'PVRDMA_ACCEL': 'tcg'}
        image = ensure_image().kernel.parent
        shutil.copytree(image, self.cache / 'guest' / image.name,
                        copy_function=_link_or_copy)
        (self.cache / 'guest/current').symlink_to(image.name)
        shutil.copytree(ROOT / 'contrib/lab', self.checkout / 'contrib/lab')
        for name, source in [('scripts/lab', ROOT / 'scripts/lab'),
                             ('meson.build', ROOT / 'meson.build'),
                             ('build/qemu-system-x86_64', host.find_qemu())]:
            (self.checkout / name).parent.mkdir(exist_ok=True)
            shutil.copy(source, self.checkout / name)
        shutil.copytree(provider.find().parent,
                        self.checkout / 'build/contrib/contrib/provider',
                        ignore=shutil.ignore_patterns('*.p'), symlinks=True)
        self.work.mkdir()
        self.tmp.mkdir()
        for folder, _, _ in os.walk(home):
            os.chown(folder, NOBODY, NOBODY)

    def start(self, *argv, **options):
        options = {'stdin': subprocess.DEVNULL, 'stdout': subprocess.PIPE,
                   'stderr': subprocess.PIPE, 'env': self.env, **options}
        return subprocess.Popen(host.to_argv(argv), cwd=self.work, text=True,
                                user=NOBODY, group=NOBODY, extra_groups=[],
                                **options)

    def run(self, *argv, status=0, input=None, **options):
        with self.start(*argv, stdin=subprocess.PIPE, **options) as process:
            try:
                out, err = process.communicate(input, timeout=240)
            finally:
                process.kill()
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(argv, status, out, err)

    def start_lab(self, *words, **options):
        return self.start(self.checkout / 'scripts/lab', *words, **options)

    def lab(self, *words, **options):
        return self.run(self.checkout / 'scripts/lab', *words, **options)

    def processes(self):
        mark = f'TMPDIR={self.tmp}\0'.encode()
        found = []
        for environ in pathlib.Path('/proc').glob('[0-9]*/environ'):
            try:
                if mark in environ.read_bytes():
                    found.append(int(environ.parent.name))
            except OSError:
                pass
        return found

    def traces(self):
        """The processes and temporary files of the user's labs."""
        return {*self.processes(), *self.tmp.iterdir()}


@contextlib.contextmanager
def new_user():
    with contextlib.closing(host.ScratchDir()) as home:
        user = User(home.path)
        yield user
        for pid in user.processes():
            os.kill(pid, signal.SIGKILL)
