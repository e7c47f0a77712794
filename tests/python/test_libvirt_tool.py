# SPDX-License-Identifier: GPL-2.0-or-later
"""pvrdma-libvirt, run as a user runs it, against libvirt's own schema."""

import codecs
import pathlib
import re
import subprocess
from xml.etree import ElementTree

import pytest

FOLDER = pathlib.Path(__file__).resolve().parents[2] / 'contrib/libvirt'
SCHEMA = '/usr/share/libvirt/schemas/domain.rng'
QEMU = 'http://libvirt.org/schemas/domain/qemu/1.0'

DOMAIN = """\
<domain type="kvm">
  <!-- Zoë's <devices> and </domain> -->
  <name>vm1</name>
  <metadata>
    <app:x xmlns:app="urn:x"><devices a="1>2"/></app:x>
  </metadata>
  <memory>1048576</memory>
  <os><type arch="x86_64" machine="q35">hvm</type></os>
  <devices>
    <emulator>/usr/bin/kvm</emulator>
  </devices>
</domain>
"""
DEVICE = ['-device', 'pvrdma,id=rdma0,addr=10.1']


def tool(*words, stdin=b''):
    return subprocess.run([FOLDER / 'pvrdma_libvirt.py', *words], input=stdin,
                          capture_output=True, timeout=60)


def assert_valid(xml):
    result = subprocess.run(['xmllint', '--noout', '--relaxng', SCHEMA, '-'],
                            input=xml, capture_output=True, timeout=60)
    assert not result.returncode, result.stderr.decode()


def add(xml, *options):
    """Return a valid result, which a second run leaves alone."""
    result = tool(*options, '-',
                  stdin=xml if isinstance(xml, bytes) else xml.encode())
    assert (result.returncode, result.stderr) == (0, b'')
    assert tool(*options, '-', stdin=result.stdout).stdout == result.stdout
    assert_valid(result.stdout)
    return result.stdout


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
def test_adds_and_keeps_every_byte(form):
    result = add(SAVED[form])
    assert arguments(result) == DEVICE
    assert nic(result) == {
        'source': {'network': 'default'}, 'model': {'type': 'vmxnet3'},
        'address': {'type': 'pci', 'domain': '0x0000', 'bus': '0x00',
                    'slot': '0x10', 'function': '0x0', 'multifunction': 'on'}}
    rest = iter(result)
    assert all(byte in rest for byte in SAVED[form])


def test_new_lines_look_like_the_old():
    result = add(DOMAIN.replace('  ', '\t').replace('\n', '\r\n'))
    assert result.count(b'\n') == result.count(b'\r\n')
    assert b"\r\n\t\t\t<model type='vmxnet3'/>\r\n" in result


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
    result = add(with_section(backing), '--ibdev', 'rxe0', '--mux', '/run/m',
                 '--set', 'gid-subnet=192.0.2.65')
    assert arguments(result) == [
        '-chardev', 'socket,id=rdmacm-mux,path=/run/m', '-device',
        f'{DEVICE[1]},ibdev=rxe0,mad-chardev=rdmacm-mux,gid-subnet=192.0.2.65']
    assert sorted((part.tag, *part.attrib.values()) for part in
                  ElementTree.fromstring(result).find('memoryBacking')) == [
        ('access', 'shared'), ('locked',), ('source', 'memfd')]


@pytest.mark.parametrize('xml, options, message', [
    ('', [], 'not XML'),
    (DOMAIN.replace('</name>', ''), [], 'line 12'),
    ('<network/>', [], 'not a libvirt domain'),
    ('<!DOCTYPE domain [<!ENTITY a "b">]>' + DOMAIN, [], 'DOCTYPE'),
    (declared('klingon'), [], 'save it as UTF-8'),
    (with_slots(*map(hex, range(0x03, 0x20))), [], 'no free slot'),
    (with_slots('ten'), [], '"ten"'),
    (with_arguments(*DEVICE), ['--fabric', '/f'], 'without fabric=/f'),
    (with_section('<memoryBacking><hugepages/></memoryBacking>'),
     ['--ibdev', 'rxe0', '--set', 'gid-subnet=::1'], 'remove <hugepages>'),
], ids=lambda value: value[:20] if isinstance(value, str) else '')
def test_refusal_leaves_the_file(tmp_path, xml, options, message):
    file = tmp_path / 'vm.xml'
    file.write_text(xml)
    result = tool('--in-place', *options, file)
    assert (result.returncode, result.stdout) == (1, b'')
    assert message in result.stderr.decode()
    assert result.stderr.count(b'\n') == 1
    assert file.read_text() == xml


def test_host_device_needs_addresses():
    result = tool('--ibdev', 'rxe0', '-')
    assert result.returncode == 2 and b'gid-subnet=' in result.stderr


def test_in_place_keeps_link_and_mode(tmp_path):
    file, link = tmp_path / 'vm.xml', tmp_path / 'link.xml'
    file.write_text(DOMAIN)
    file.chmod(0o640)
    link.symlink_to(file)
    assert tool('-i', link).returncode == 0
    assert arguments(file.read_bytes()) == DEVICE
    assert file.stat().st_mode & 0o777 == 0o640
    assert sorted(tmp_path.iterdir()) == [link, file]


@pytest.mark.parametrize('name', ['netdev', 'fabric', 'host-device'])
def test_example_is_valid_and_complete(name):
    xml = (FOLDER / f'examples/{name}.xml').read_bytes()
    assert add(xml) == xml
