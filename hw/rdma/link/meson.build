rdma_sources += files(
  'announce.c',
  'bundle.c',
  'capture.c',
  'discovery.c',
  'errors.c',
  'faults.c',
  'lane.c',
  'learning.c',
  'link.c',
  'neighbour.c',
  'netdev.c',
  'receive.c',
  'ring.c',
  'send.c',
  'snooping.c',
  'socket-filter.c',
  'socket-io.c',
  'socket.c',
  'wire.c',
)

subdir('fabric')
