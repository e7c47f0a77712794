# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-libvirt, run as a user runs it, against libvirt's own schema."""

import codecs
import os
import pathlib
import re
import subprocess
from xml.etree import ElementTree

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
FOLDER = ROOT / 'contrib/libvirt'
BUILT_QEMU = os.environ.get('PVRDMA_QEMU', ROOT / 'build/qemu-system-x86_64')
SCHEMA = '/usr/share/libvirt/schemas/domain.rng'
QEMU = 'http://libvirt.org/schemas/domain/qemu/1.0'

DOMAIN = """\
<domain type="kvm">
  <!-- Zoë's <devices> and </domain> -->
  <name>vm1</name>
  <metadata>
    <app:x xmlns:app="urn:x"><devices a="1&gt;2"/></app:x>
  </metadata>
  <memory>1048576</memory>
  <os><type arch="x86_64" machine="q35">hvm</type></os>
  <devices>
    <emulator>/usr/bin/kvm</emulator>
  </devices>
</domain>
"""
DEVICE = ['-device', 'pvrdma,id=rdma0,addr=10.1']
HOST_DEVICE = ['--ibdev', 'rxe0', '--mux', '/run/m',
               '--set', 'gid-subnet=192.0.2.65']


def tool(*words, stdin=b''):
    """Its libvirt is a mock, whatever runs on this machine."""
    return subprocess.run(
        [FOLDER / 'pvrdma_libvirt.py', '--connect', 'test:///default', *words],
        input=stdin, capture_output=True, timeout=60,
        env={**os.environ, 'PATH': f'{ROOT}/build/bin:{os.defpath}'})


def edit(xml, *options):
    result = tool('--offline', *options, '-',
                  stdin=xml if isinstance(xml, bytes) else xml.encode())
    assert not result.returncode, result.stderr.decode()
    return result.stdout


def canonical(xml):
    return ElementTree.canonicalize(xml, with_comments=True, strip_text=True)


def assert_valid(xml):
    result = subprocess.run(['xmllint', '--noout', '--relaxng', SCHEMA, '-'],
                            input=xml, capture_output=True, timeout=60)
    assert not result.returncode, result.stderr.decode()


def add(xml, *options):
    """Return a valid result, which a second run leaves alone."""
    result = edit(xml, *options)
    assert edit(result, *options) == result
    assert_valid(result)
    return result


def arguments(xml):
    return [arg.get('value') for arg in ElementTree.fromstring(xml).iterfind(
        f'{{{QEMU}}}commandline/{{{QEMU}}}arg')]


def nic(xml):
    found, = ElementTree.fromstring(xml).iterfind('devices/interface')
    return {child.tag: child.attrib for child in found}


def with_section(text):
    return DOMAIN.replace('\n</domain>', f'\n{text}</domain>')


def with_slots(*slots, bus='0'):
    return DOMAIN.replace('  </devices>', ''.join(
        f'<video><address type="pci" bus="{bus}" slot="{slot}"/></video>'
        for slot in slots) + '</devices>')


def with_arguments(*words, prefix='qemu', more=''):
    return with_section(
        f'<{prefix}:commandline xmlns:{prefix}="{QEMU}">'
        + ''.join(f"<{prefix}:arg value='{word}'/>" for word in words)
        + f'{more}</{prefix}:commandline>')


def declared(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n{DOMAIN}'


SAVED = {
    'plain': DOMAIN.encode(),
    'crlf': DOMAIN.replace('\n', '\r\n').encode(),
    'bom': codecs.BOM_UTF8 + declared('UTF-8').encode(),
    'utf-16': declared('UTF-16').encode('utf-16'),
    'latin-1': declared('ISO-8859-1').encode('latin-1'),
    'tabs': DOMAIN.replace('  ', '\t').encode(),
    'one-line': re.sub(r'\n *', '', DOMAIN).encode(),
    'other-prefix': DOMAIN.replace('">', f'" xmlns:q="{QEMU}" >', 1).encode(),
    'prefix-taken': DOMAIN.replace('">', '" xmlns:qemu="urn:y">', 1).encode(),
    'empty-devices': re.sub(r'(?s)<devices>\n.*</devices>', '<devices />',
                            DOMAIN).encode(),
    'no-devices': re.sub(r'(?s)<devices>\n.*</devices>', '', DOMAIN).encode(),
    'empty-arguments': with_section(f'<commandline xmlns="{QEMU}"/>').encode(),
    'commented-out': with_section(
        '<!-- <qemu:arg value="-device"/><qemu:arg value="pvrdma"/> -->'
    ).encode(),
}


@pytest.mark.parametrize('form', SAVED)
def test_adds_and_removes(form):
    result = add(SAVED[form])
    assert arguments(result) == DEVICE
    assert nic(result) == {
        'source': {'network': 'pvrdma'}, 'model': {'type': 'vmxnet3'},
        'address': {'type': 'pci', 'domain': '0x0000', 'bus': '0x00',
                    'slot': '0x10', 'function': '0x0', 'multifunction': 'on'}}
    assert "<!-- Zoë's <devices> and </domain> -->" in result.decode()
    # An empty element goes with the last thing that it held.
    if not form.startswith('empty-'):
        assert canonical(edit(result, '--remove')) == canonical(SAVED[form])


def test_new_lines_look_like_the_old():
    original = b'<!-- a -->\n' + SAVED['tabs'] + b'<!-- b -->\n'
    result = add(original, *HOST_DEVICE, '--emulator', '/opt/qemu')
    assert b'\n\t\t\t<model type="vmxnet3"/>\n' in result
    assert edit(result, '--remove') == original


@pytest.mark.parametrize('xml, slot', [
    (with_slots('0x10', '17', '022'), 0x13),
    (with_slots('0x10', bus='0x01'), 0x10),
    (with_slots(*map(hex, range(0x04, 0x20))), 0x03),
    (with_arguments('-device', 'e1000,addr=10.0', '-device',
                    '{"driver": "e1000", "addr": "0x11"}'), 0x12),
], ids=['bases', 'other-bus', 'last', 'command-line'])
def test_picks_a_free_slot(xml, slot):
    result = add(xml)
    assert int(nic(result)['address']['slot'], 16) == slot
    assert arguments(result)[-1] == f'pvrdma,id=rdma0,addr={slot:x}.1'


def test_joins_existing_arguments():
    result = add(with_arguments('-S', prefix='q', more='<q:env name="A"/>'))
    assert arguments(result) == ['-S', *DEVICE]


def test_escapes_values():
    result = add(DOMAIN, '--fabric', "/srv/a,b & 'c'", '--bridge', 'br0',
                 '--emulator', '/opt/r&d/qemu')
    assert arguments(result)[1].endswith(",fabric=/srv/a,,b & 'c'")
    assert nic(result)['source'] == {'bridge': 'br0'}
    assert [e.text for e in ElementTree.fromstring(result).iter('emulator')
            ] == ['/opt/r&d/qemu']


@pytest.mark.parametrize('backing', [
    '', '<memoryBacking><access mode="private"></access></memoryBacking>'])
def test_host_device_shares_memory(backing):
    result = add(with_section(backing), *HOST_DEVICE)
    assert arguments(result) == [
        '-chardev', 'socket,id=rdmacm-mux,path=/run/m', '-device',
        f'{DEVICE[1]},ibdev=rxe0,gid-subnet=192.0.2.65,mad-chardev=rdmacm-mux']
    assert sorted((part.tag, *part.attrib.values()) for part in
                  ElementTree.fromstring(result).find('memoryBacking')) == [
        ('access', 'shared'), ('locked',), ('source', 'memfd')]
    assert nic(result)['source'] == {'network': 'default'}
    assert (canonical(edit(result, '--remove'))
            == canonical(with_section(backing)))


def test_second_run_changes_what_it_names():
    result = add(DOMAIN, *HOST_DEVICE, '--set', 'uso=off')
    result = add(result, '--bridge', 'br0')
    assert nic(result)['source'] == {'bridge': 'br0'}
    assert 'ibdev=rxe0' in arguments(result)[-1]
    result = add(result, '--fabric', '/f', '--set', 'pkeys=0xffff')
    assert arguments(result) == [
        '-device', f'{DEVICE[1]},uso=off,fabric=/f,pkeys=0xffff']
    assert b'memoryBacking' not in result
    result = add(result, '--unset', 'uso', '--unset', 'pkeys', '--unset',
                 'fabric', '--network', 'pvrdma')
    assert result == add(DOMAIN)


def test_changes_a_device_written_by_hand():
    written = with_arguments(
        '-device', '{"driver": "pvrdma", "addr": "0.1", "bus": "pci.3", '
        '"id": "mine", "uso": false}', '-S').replace('  </devices>', '''
        <interface type="user"><address type="pci" bus="3" slot="0"/>
        </interface></devices>''')
    assert add(written) == written.encode()
    result = add(written, '--fabric', '/f', '--bridge', 'br0')
    assert arguments(result) == [
        '-device', 'pvrdma,id=mine,bus=pci.3,addr=0.1,uso=off,fabric=/f', '-S']
    assert nic(result)['source'] == {'bridge': 'br0'}


def test_iothread_and_capture():
    result = add(with_section('<iothreads>1</iothreads>'),
                 '--set', 'iothread=iothread1', '--set', 'pcap=out')
    assert arguments(result)[1].endswith(f'=iothread1,pcap={os.getcwd()}/out')


def test_second_device_has_its_own_slot_and_network():
    one = add(DOMAIN, '--emulator', '/opt/qemu')
    two = add(one, '--id', 'rdma1')
    assert arguments(two) == [*DEVICE, '-device', 'pvrdma,id=rdma1,addr=11.1']
    assert [source.get('network') for source in ElementTree.fromstring(
        two).iterfind('devices/interface/source')] == ['pvrdma', 'pvrdma1']
    assert edit(two, '--remove', '--id', 'rdma1') == one


def test_removal_keeps_what_the_admin_chose_since():
    result = add(DOMAIN, *HOST_DEVICE, '--emulator', '/opt/qemu').replace(
        b'>/opt/qemu<', b'>/opt/newer<').replace(b'  </devices>', b'''
        <filesystem><driver type="virtiofs"/></filesystem></devices>''')
    domain = ElementTree.fromstring(edit(result, '--remove'))
    assert domain.findtext('devices/emulator') == '/opt/newer'
    assert domain.find('memoryBacking/access').get('mode') == 'shared'
    assert domain.find('memoryBacking/locked') is None


@pytest.mark.parametrize('xml, options, message', [
    ('', [], 'not XML'),
    (DOMAIN.replace('</name>', ''), [], 'line 12'),
    ('<network/>', [], 'not a libvirt domain'),
    ('<!DOCTYPE domain [<!ENTITY a "b">]>' + DOMAIN, [], 'DOCTYPE'),
    (declared('klingon'), [], 'klingon'),
    (DOMAIN * 2, [], '--print-xml 2'),
    (with_slots(*map(hex, range(0x03, 0x20))), [], 'no free slot'),
    (with_slots('ten'), [], '"ten"'),
    (with_arguments(*DEVICE), ['--fabric', '/f'], 'rdma0 has no NIC'),
    (with_arguments(*DEVICE), ['--remove', '--id', 'x'], 'one of rdma0'),
    (with_arguments('-device', 'e1000,id=rdma0'), [], 'another device'),
    (DOMAIN, ['--remove'], 'no pvrdma device'),
    (with_arguments('-device', 'pvrdma,id=a', '-device', 'pvrdma,id=b'),
     ['--set', 'uso=off'], 'one of a, b'),
    (DOMAIN, ['--set', 'fabric-share-ram=on'], 'needs --fabric'),
    (with_section('<iothreads>1</iothreads>'), ['--set', 'iothread=iothread2'],
     'no iothread iothread2'),
    (DOMAIN, ['--mux', '/m'], 'needs --ibdev'),
    (DOMAIN, ['--server', *HOST_DEVICE], 'cannot use a host device'),
    (DOMAIN.replace('  </devices>', '<iommu/></devices>'), [], 'IOMMU'),
    (with_section('<memoryBacking><hugepages/></memoryBacking>'),
     ['--ibdev', 'rxe0', '--set', 'gid-subnet=::1'], 'remove <hugepages>'),
], ids=lambda value: value[:20] if isinstance(value, str) else '')
def test_refusal_leaves_the_file(tmp_path, xml, options, message):
    file = tmp_path / 'vm.xml'
    file.write_text(xml)
    result = tool('--offline', '--in-place', *options, file)
    assert (result.returncode, result.stdout) == (1, b'')
    assert message in result.stderr.decode()
    assert result.stderr.count(b'\n') == 1
    assert file.read_text() == xml


def runnable(devices='', machine='q35'):
    return (DOMAIN.replace('"kvm"', '"qemu"').replace('q35', machine)
            .replace('/usr/bin/kvm', str(BUILT_QEMU))
            .replace('</os>', '</os><features><acpi/></features>')
            .replace('  </devices>', f'{devices}</devices>').encode())


def test_fit_emulator_is_accepted():
    result = tool('--bridge', 'br0', '--set', 'dev-caps-max-qp=64', '-',
                  stdin=runnable('''<disk type="volume"><target dev="vda"/>
                      <source pool="p" volume="v"/></disk>'''))
    assert (result.returncode, result.stderr) == (0, b'')
    assert arguments(result.stdout)[1].endswith(',dev-caps-max-qp=64')


@pytest.mark.parametrize('xml, options, message', [
    (runnable('<graphics type="spice"/>'), [], 'spice'),
    (runnable('<interface type="user"><model type="rtl8139"/></interface>'
              '<disk><driver type="vmdk"/><source file="/d"/>'
              '<target dev="vda"/></disk>'), [],
     'lacks the device rtl8139, the disk driver vmdk'),
    pytest.param(runnable(machine='pc-q35-noble'), [], 'pc-q35-noble',
                 marks=pytest.mark.full),
    (runnable(), ['--set', 'colour=red'], "'pvrdma.colour' not found"),
    (runnable(), ['--set', 'pkeys=1'], 'pkeys'),
    (runnable(), ['--emulator', '/absent'], 'cannot run /absent'),
], ids=['spice', 'devices', 'machine', 'property', 'value', 'absent'])
def test_unfit_emulator_is_refused(xml, options, message):
    result = tool(*options, '-', stdin=xml)
    assert (result.returncode, result.stdout) == (1, b'')
    assert message in result.stderr.decode()


@pytest.mark.parametrize('listing, message', [
    ('name "e1000"', 'no pvrdma device; use --emulator'),
    ('name "vfio-user-pci"', ', or --server'),
    ('name "pvrdma", bus PCI', "QEMU's old pvrdma"),
])
def test_emulator_without_the_device(tmp_path, listing, message):
    qemu = tmp_path / 'qemu'
    qemu.write_text(f"#!/bin/sh\necho '{listing}'\n")
    qemu.chmod(0o755)
    result = tool('--emulator', qemu, '-', stdin=DOMAIN.encode())
    assert (result.returncode, result.stdout) == (1, b'')
    assert message in result.stderr.decode()


def test_leaving_the_server_drops_its_properties():
    served = add(DOMAIN, '--server-dir', '/run/vm1', '--set', 'netdev=eth0',
                 '--set', 'mtu=9000', '--set', 'pkeys=0xffff')
    assert arguments(add(served, '--no-server')) == [
        '-device', f'{DEVICE[1]},pkeys=0xffff']


def test_neither_file_nor_domain():
    result = tool('vm.xml')
    assert result.returncode == 1
    assert b'vm.xml: no such file or domain' in result.stderr


def test_host_device_needs_addresses():
    result = tool('--ibdev', 'rxe0', '-')
    assert result.returncode == 2 and b'gid-subnet=' in result.stderr


def test_in_place_keeps_link_and_mode(tmp_path):
    file, link = tmp_path / 'vm.xml', tmp_path / 'link.xml'
    file.write_text(DOMAIN)
    file.chmod(0o640)
    link.symlink_to(file)
    assert tool('--offline', '-i', link).returncode == 0
    assert arguments(file.read_bytes()) == DEVICE
    assert file.stat().st_mode & 0o777 == 0o640
    assert sorted(tmp_path.iterdir()) == [link, file]


@pytest.mark.parametrize('name', ['netdev', 'fabric', 'host-device'])
def test_example_is_valid_and_complete(name):
    xml = (FOLDER / f'examples/{name}.xml').read_bytes()
    assert add(xml) == xml
