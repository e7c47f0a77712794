# SPDX-License-Identifier: GPL-2.0-or-later
# rdmacm-mux, which shares a host port's connection management among guests.

# The part that needs no RDMA device, for the tests and the fuzzer too.
mux_server_dep = declare_dependency(
  sources: files('router.c', 'server.c') + rdma_mux_stream_source,
  include_directories: include_directories('.', '../../include'),
  dependencies: glib)

executable('rdmacm-mux', files('main.c', 'port.c') + rdma_host_port_source,
  dependencies: [mux_server_dep, ibverbs, ibumad],
  install: true)

install_man('rdmacm-mux.8')

configure_file(
  input: 'rdmacm-mux@.service.in', output: 'rdmacm-mux@.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system')
