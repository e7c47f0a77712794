rdma_sources += files(
  'command-qp.c',
  'command.c',
  'config.c',
  'cqe.c',
  'device.c',
  'doorbell.c',
  'events.c',
  'ring.c',
  'shared-region.c',
  'state.c',
  'wqe.c',
)
