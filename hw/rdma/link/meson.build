rdma_sources += files(
  'announce.c',
  'capture.c',
  'discovery.c',
  'errors.c',
  'faults.c',
  'lane.c',
  'learning.c',
  'lending.c',
  'link.c',
  'neighbour.c',
  'netdev.c',
  'ram-file.c',
  'receive.c',
  'ring.c',
  'send.c',
  'snooping.c',
  'socket-filter.c',
  'socket.c',
  'wire.c',
)

subdir('fabric')
