# SPDX-License-Identifier: GPL-2.0-or-later
"""What pvrdma-libvirt does to the host for a file, with systemd mocked."""

import os
import sys
import types

import pytest

from test_libvirt_tool import DOMAIN, FOLDER, ROOT

sys.path.insert(0, str(FOLDER))

from pvrdma_virt import cli, request, server  # noqa: E402
from pvrdma_virt.system import Failure  # noqa: E402


@pytest.fixture
def host(tmp_path, monkeypatch):
    def run(*words, **options):
        if words[0] != 'systemctl':
            return real_run(*words, **options)
        return host.systemctl.append(words[1])

    def edit(*words):
        monkeypatch.setattr(sys, 'argv', [
            str(ROOT / 'build/bin/pvrdma-libvirt'), *words, str(host.file)])
        cli._change_file(request.parse(''), host)

    real_run = server.run
    host = types.SimpleNamespace(
        file=tmp_path / 'vm.xml', edit=edit, systemctl=[], running=[],
        is_system=True, uses_apparmor=False, qemu_owner=(os.getuid(), 0),
        names=lambda *_: host.running)
    host.file.write_text(DOMAIN)
    monkeypatch.setattr(server, 'run', run)
    monkeypatch.setattr(server, '_CONFIGURATIONS', tmp_path)
    monkeypatch.setattr(server, '_UNITS', tmp_path)
    monkeypatch.setattr(cli, '_check', lambda *_: None)
    return host


def test_server_of_a_running_domain_is_not_restarted(host):
    host.edit('--server', '--bridge', 'br0')
    host.running = ['vm1']
    with pytest.raises(Failure, match='it is running'):
        host.edit('--server', '--bridge', 'br0')
    assert host.systemctl.count('restart') == 1


def test_removal_from_a_file_leaves_the_service(host, capsys):
    host.edit('--in-place', '--server', '--bridge', 'br0')
    host.edit('--remove')
    assert 'disable' not in host.systemctl
    assert 'disable --now pvrdma-server@vm1.rdma0' in capsys.readouterr().err


def test_fabric_that_others_control(host, tmp_path):
    (tmp_path / 'open').mkdir()
    (tmp_path / 'open').chmod(0o777)
    with pytest.raises(Failure, match='others control'):
        host.edit('--bridge', 'br0', '--fabric', str(tmp_path / 'open'))
