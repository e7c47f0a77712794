# SPDX-License-Identifier: GPL-2.0-or-later
"""The kernel's NVMe-oF target and host, and fio with verification on them."""

import contextlib
import itertools
import json
import re
import signal

from pvrdma_lab import GuestGone, wait_until

# For GuestSpec(programs=, modules=) of a guest that is to migrate.
PROGRAMS = ('fio', 'nvme', 'ln', 'rmdir')
MODULES = ('configfs', 'nvme_rdma', 'nvmet_rdma')

NQN = 'nqn.2025-01.org.example:disk'
PORT = 4420
_NAMESPACE_ID = '0b9d4e36-7a21-4c5f-8e63-d1a4f2c87b59'
_CONFIG = '/sys/kernel/config/nvmet'
_SUBSYSTEM = f'{_CONFIG}/subsystems/{NQN}'
# Each run writes other bytes, so an earlier run's blocks cannot pass for its.
_seeds = itertools.count(1)


class Target:
    """Serves *device*, by default 256 MiB of RAM, within a `with` block."""

    def __init__(self, guest, address=None, device=None, also_at=None):
        self.guest = guest
        self.address = address or guest.ip
        self.also_at = also_at
        self._ports = {f'{_CONFIG}/ports/{number}': address for number, address
                       in enumerate([self.address, also_at], 1) if address}
        self.device = device or '/tmp/nvme-namespace'
        self._in_ram = not device

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(GuestGone):
            self.stop()

    def start(self):
        """The identifiers are fixed, so that a host accepts a restart."""
        if self._in_ram:
            self.guest.run(f'fio --name=create --filename={self.device} '
                           '--size=256m --create_only=1 --fallocate=truncate')
        self.guest.run(f'''set -e
            modprobe nvmet_rdma
            [ -d {_CONFIG} ] || mount -t configfs none /sys/kernel/config
            mkdir {_SUBSYSTEM} {_SUBSYSTEM}/namespaces/1
            cd {_SUBSYSTEM}
            echo 1 >attr_allow_any_host
            echo pvrdma-test >attr_serial
            echo {_NAMESPACE_ID} >namespaces/1/device_uuid
            echo {int(self._in_ram)} >namespaces/1/buffered_io
            echo {self.device} >namespaces/1/device_path
            echo 1 >namespaces/1/enable''')
        for port, address in self._ports.items():
            self.guest.run(f'''set -e
                mkdir {port}
                cd {port}
                echo rdma >addr_trtype
                echo ipv{6 if ':' in address else 4} >addr_adrfam
                echo {address} >addr_traddr
                echo {PORT} >addr_trsvcid''')
        self.listen()

    def listen(self):
        for port in self._ports:
            self.guest.run(['ln', '-s', _SUBSYSTEM, f'{port}/subsystems'])

    def hang_up(self):
        """Stop listening, and end every connection."""
        self.guest.run(['rm', '-f', *(f'{port}/subsystems/{NQN}'
                                      for port in self._ports)])

    def stop(self):
        self.hang_up()
        self.guest.run(['rmdir', *self._ports, f'{_SUBSYSTEM}/namespaces/1',
                        _SUBSYSTEM])
        if self._in_ram:
            self.guest.run(['rm', self.device])


def nvme_command(verb, target, *options):
    """Return an `nvme connect` or `nvme discover` for this target."""
    return ['nvme', verb, '-t', 'rdma', '-a', target.address, '-s', PORT,
            *options]


class Disk:
    """A target's namespace in a host, connected within a `with` block."""

    def __init__(self, guest, target, *connect_options):
        self.guest = guest
        self._connect = nvme_command('connect', target, '-n', NQN,
                                     '--reconnect-delay', 1, *connect_options)

    def __enter__(self):
        self.guest.run(['modprobe', 'nvme_rdma'])
        self.guest.run(self._connect)
        self.device = wait_until(lambda: self.guest.run(
            'for n in /dev/nvme*n1; do [ -b $n ] && echo $n; done',
            check=False).stdout.strip(), 'the namespace')
        self._controller = self.guest.run(
            'echo /sys/class/nvme/nvme*').stdout.strip()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(GuestGone):
            self.guest.run(['nvme', 'disconnect', '-n', NQN])

    def add_path(self, address):
        """Connect to another port of the target too."""
        self.guest.run([*self._connect, '-a', address])

    def attribute(self, name):
        return self.guest.read(f'{self._controller}/{name}').strip()

    def wait_for_state(self, state):
        wait_until(lambda: self.attribute('state') == state,
                   f'the controller to be {state}', 45)

    def reconnects(self):
        """How often this guest's kernel has connected anew, since boot."""
        return self.guest.kernel_log().count('Successfully reconnected')

    def wait_for_io(self, requests=200):
        """Wait until that many more reads, and writes, have completed."""
        def done():
            stat = self.guest.run('cat /sys/class/nvme/*/nvme*n1/stat')
            paths = [line.split() for line in stat.stdout.splitlines()]
            return [sum(int(path[field]) for path in paths)
                    for field in (0, 4)]

        before = done()
        wait_until(lambda: all(new >= old + requests for new, old
                               in zip(done(), before)), 'disk I/O', 90)

    def verify(self, block_size, depth, size, *options):
        """Write *size* bytes in random order, read them back and compare.

        Returns fio's report of each job.
        """
        jobs = _sound_jobs(self.guest.run(
            self._fio(block_size, depth, size, *options), timeout=240))
        for job in jobs:
            assert job['write']['io_bytes'] == job['read']['io_bytes'] == size
        return jobs

    @contextlib.contextmanager
    def verified_load(self, block_size=16384, depth=32, size=16 << 20):
        """Verified I/O runs during the block, goes on after it, and passes."""
        with self.guest.spawn(self._fio(
                block_size, depth, size, '--time_based', '--runtime=1h',
                f'--verify_backlog={4 * depth}',
                '--serialize_overlap=1')) as fio:
            self.wait_for_io()
            yield
            assert fio.running, fio.output
            self.wait_for_io()
            fio.kill(signal.SIGINT)
            _sound_jobs(fio.wait(check=False))

    def _fio(self, block_size, depth, size, *options):
        return ['fio', '--name=verify', f'--filename={self.device}',
                '--thread', '--direct=1', '--ioengine=libaio',
                '--rw=randwrite', f'--bs={block_size}', f'--iodepth={depth}',
                f'--size={size}', f'--randseed={next(_seeds)}',
                '--verify=crc32c', '--verify_fatal=1', '--verify_state_save=0',
                '--output-format=json', *options]


def _sound_jobs(result):
    report = re.search(r'(?ms)^\{.*^\}', result.stdout)
    assert report and 'verify:' not in result.output, result.output
    jobs = json.loads(report[0])['jobs']
    assert all(not job['error'] and job['read']['io_bytes'] for job in jobs), \
        result.output
    return jobs


@contextlib.contextmanager
def open_disk(path, *connect_options):
    """Yield a Disk in the path's client, which its server provides."""
    with Target(path.server.guest) as target, \
            Disk(path.client.guest, target, *connect_options) as disk:
        yield disk
