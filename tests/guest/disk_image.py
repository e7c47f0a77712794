# SPDX-License-Identifier: GPL-2.0-or-later
"""A Debian system with systemd: changed in a chroot, booted from a disk.

Emulated guests are slow at dpkg and at compiling, so those run in the chroot.
"""

import base64
import contextlib
import hashlib
import json
import socket
import subprocess

from pvrdma_lab import Result, host, wait_until
from pvrdma_lab.image.kernel import step
from pvrdma_lab.qemu import KERNEL_ARGS

_PACKAGES = '''dbus initramfs-tools libpam-systemd linux-source python3
    qemu-guest-agent rdmacm-utils systemd-sysv udev zstd'''.split()

# The archive keeps earlier kernels, but only the newest metapackages and
# source.  Stand-ins and a lower version number put those one upgrade behind.
_FALL_BEHIND = r'''
    flavour=$1
    echo 'MODULES=list' >/etc/initramfs-tools/conf.d/quick
    printf '%s\n' virtio_pci virtio_blk ext4 >>/etc/initramfs-tools/modules
    useradd --create-home user
    series=$(dpkg-query -Wf '${Version}' linux-source | cut -d. -f1,2)
    previous=$(apt-cache pkgnames "linux-headers-$series." |
        sed -nE "s/^linux-headers-(.*[0-9]-$flavour)$/\1/p" |
        sort -V | tail -n 2 | head -n 1)
    apt-get install --yes "linux-image-$previous" "linux-headers-$previous"
    for kind in image headers; do
        mkdir -p /tmp/$kind/DEBIAN
        printf '%s\n' "Package: linux-$kind-$flavour" 'Version: 1' \
            "Depends: linux-$kind-$previous" 'Architecture: amd64' \
            'Maintainer: none' 'Description: stand-in' \
            >/tmp/$kind/DEBIAN/control
        dpkg-deb --build /tmp/$kind /root/$kind.deb
    done
    dpkg --install /root/image.deb
    dpkg --purge linux-source
    sed -i "/^Package: linux-source-$series$/,/^$/s/^Version: .*/Version: 1/" \
        /var/lib/dpkg/status
'''
_MOUNT = '''
    mount -t overlay overlay root -o lowerdir=base,upperdir=upper,workdir=work
'''
_ENTER = '''
    mount -t proc proc root/proc
    mount --rbind /dev root/dev
    exec chroot root env -i PATH=/usr/sbin:/usr/bin \
        DEBIAN_FRONTEND=noninteractive sh -ec "$0"
'''


def _sources(suite):
    def mirror(label):
        return host.run(['apt-get', 'indextargets', '--format', '$(REPO_URI)',
                         f'Label: {label}']).split()[0]

    return [f'deb {mirror("Debian")} {suite} main',
            f'deb {mirror("Debian-Security")} {suite}-security main']


def base_system(suite, flavour):
    """Return a cached root whose kernel is the archive's last but one."""
    def bootstrap(into):
        host.run(['env', f'SCRIPT={_FALL_BEHIND}', 'mmdebstrap',
                  '--variant=apt', f'--include={",".join(_PACKAGES)}',
                  '--dpkgopt=force-unsafe-io',
                  '--aptopt=APT::Install-Recommends "false"',
                  '--customize-hook=env -u APT_CONFIG '
                  f'chroot "$1" sh -ec "$SCRIPT" sh {flavour}',
                  suite, into, *_sources(suite)])

    recipe = hashlib.sha256(repr((_PACKAGES, _FALL_BEHIND)).encode())
    folder = host.cache_dir() / 'systems'
    folder.mkdir(parents=True, exist_ok=True)
    return step(f'installing Debian {suite}',
                folder / f'{suite}-{flavour}-{recipe.hexdigest()[:12]}',
                bootstrap)


class System:
    """A base system, and the changes to it, which *folder* keeps."""

    def __init__(self, base, folder):
        self.folder = folder
        (folder / 'base').symlink_to(base)
        for name in 'root', 'upper', 'work':
            (folder / name).mkdir()

    def _mounted(self, script, argument, stdin=b''):
        done = subprocess.run(
            ['unshare', '--mount', 'sh', '-ec', _MOUNT + script, argument],
            cwd=self.folder, env=host.environment(), input=stdin, timeout=1800,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return Result(done.returncode, done.stdout.decode(), '')

    def run(self, script, *, status=0, stdin=b''):
        result = self._mounted(_ENTER, script, stdin)
        assert result.status == status, result.output
        return result.output

    @contextlib.contextmanager
    def boot(self, network, release):
        """Copy the system to a disk, and boot one of its kernels."""
        made = self._mounted('''
            cp "root/boot/vmlinuz-$0" kernel
            cp "root/boot/initrd.img-$0" initrd
            mke2fs -q -t ext4 -O ^has_journal -d root disk 6G''', release)
        assert not made.status, made.output
        try:
            with contextlib.closing(Machine(self.folder, network)) as machine:
                yield machine
        finally:
            print((self.folder / 'console').read_text(errors='replace'))
            (self.folder / 'disk').unlink()


class Machine:
    """A QEMU with the device, which runs commands by its guest agent."""

    def __init__(self, folder, network):
        self._network, self._port = network, network.plug()
        ours, theirs = socket.socketpair()
        ours.settimeout(600)
        with ours, theirs:
            self._agent = ours.makefile('rw')
            self._qemu = host.start(network.wrap([
                host.find_qemu(), '-nodefaults', '-display', 'none',
                '-no-reboot', '-machine', 'q35', '-m', '1G',
                '-cpu', 'max,la57=off,erms=off,fsrm=off',
                '-kernel', folder / 'kernel', '-initrd', folder / 'initrd',
                '-append', f'{KERNEL_ARGS} root=/dev/vda rw quiet '
                'systemd.condition-needs-update=0',
                '-serial', f'file:{folder}/console',
                '-drive', f'file={folder}/disk,format=raw,if=virtio',
                '-chardev', f'socket,id=agent,fd={theirs.fileno()}',
                '-device', 'virtio-serial-pci', '-device',
                'virtserialport,chardev=agent,name=org.qemu.guest_agent.0',
                '-netdev', f'{self._port.netdev},id=net0',
                '-device', 'vmxnet3,netdev=net0,addr=10.0,multifunction=on,'
                'romfile=', '-device', 'pvrdma,addr=10.1']),
                pass_fds=[theirs.fileno()])

    def _call(self, command, **arguments):
        print(json.dumps({'execute': command, 'arguments': arguments}),
              file=self._agent, flush=True)
        reply = self._agent.readline()
        assert '"return"' in reply, reply or 'QEMU has ended'
        return json.loads(reply)['return']

    def run(self, script, *, status=0):
        def ended():
            report = self._call('guest-exec-status', pid=pid)
            return report['exited'] and report

        pid = self._call('guest-exec', path='/bin/sh',
                         arg=['-ec', f'exec 2>&1\n{script}'],
                         **{'capture-output': True})['pid']
        report = wait_until(ended, script, 600)
        output = base64.b64decode(report.get('out-data', '')).decode()
        assert report.get('exitcode') == status, output
        return output

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._agent.close()
        self._network.unplug(self._port)
