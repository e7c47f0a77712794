# SPDX-License-Identifier: GPL-2.0-or-later
# The host-device transport.

rdma_sources += files(
  'buffer.c',
  'device.c',
  'events.c',
  'gsi.c',
  'host-addresses.c',
  'mapping.c',
  'modify.c',
  'mr.c',
  'multicast.c',
  'mux-client.c',
  'path.c',
  'port.c',
  'provider.c',
  'qp.c',
  'recv.c',
  'schedule.c',
  'send.c',
  'sgl.c',
  'subnets.c',
  'warn.c',
  'work.c',
  'workers.c',
)
