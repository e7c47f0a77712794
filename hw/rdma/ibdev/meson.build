# SPDX-License-Identifier: GPL-2.0-or-later
# The host-device transport.

rdma_sources += files(
  'buffer.c',
  'device.c',
  'events.c',
  'gsi.c',
  'host-addresses.c',
  'mapping.c',
  'mr.c',
  'multicast.c',
  'mux-client.c',
  'nic.c',
  'path.c',
  'provider.c',
  'qp.c',
  'recv.c',
  'send.c',
  'sgl.c',
  'subnets.c',
  'work.c',
)
