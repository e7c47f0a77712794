# SPDX-License-Identifier: GPL-2.0-or-later
# pvrdma-server, which gives the device to an unpatched QEMU.

# All but main(), for the tests and the fuzzer too.
server_dep = declare_dependency(
  sources: files('control.c', 'directory.c', 'frames.c', 'guard.c', 'loop.c',
                 'memory.c', 'pci.c', 'properties.c', 'session.c', 'stream.c',
                 'words.c'),
  include_directories: include_directories('.'),
  dependencies: dependency('json-c', version: '>=0.14',
                           include_type: 'system'))

executable('pvrdma-server', 'main.c', dependencies: [server_dep, rdma_dep],
           install: true)

install_man('pvrdma-server.1')

configure_file(
  input: 'pvrdma-server@.service.in', output: 'pvrdma-server@.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system')
