# SPDX-License-Identifier: GPL-2.0-or-later
# Where frames go: loopback, the fabric, the netdev and a raw socket.

rdma_sources += files(
  'announce.c',
  'capture.c',
  'clues.c',
  'discovery.c',
  'fabric-channel.c',
  'fabric-dir.c',
  'fabric-in.c',
  'fabric-out.c',
  'fabric-trust.c',
  'fabric.c',
  'faults.c',
  'lane.c',
  'link.c',
  'neighbour.c',
  'netdev.c',
  'poller.c',
  'receive.c',
  'ring.c',
  'send.c',
  'snooping.c',
  'socket-filter.c',
  'socket.c',
  'wire.c',
)
