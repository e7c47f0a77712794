# SPDX-License-Identifier: GPL-2.0-or-later
# The host-device transport.

# These two are part of rdmacm-mux as well.
rdma_host_port_source = files('host-port.c')
rdma_mux_stream_source = files('mux-stream.c')

rdma_sources += rdma_host_port_source + rdma_mux_stream_source + files(
  'buffer.c',
  'device.c',
  'events.c',
  'gsi.c',
  'host-addresses.c',
  'mr.c',
  'multicast.c',
  'mux-client.c',
  'nic.c',
  'path.c',
  'provider.c',
  'qp.c',
  'recv.c',
  'row.c',
  'send.c',
  'sgl.c',
  'subnets.c',
  'work.c',
)
