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

rdma_glue_sources += files(
  'qemu-discovery.c',
  'qemu-engine.c',
  'qemu-lease.c',
  'qemu-listing.c',
  'qemu-memory.c',
  'qemu-migration.c',
  'qemu-monitor.c',
  'qemu-nic.c',
  'qemu-pci.c',
  'qemu-trace.c',
  'qemu-verbs.c',
)
