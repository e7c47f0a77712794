rdma_glue_sources += files(
  'ibdev.c',
  'kvm.c',
  'loop.c',
  'memory.c',
  'migration.c',
  'monitor.c',
  'nic.c',
  'pci.c',
  'tap.c',
  'trace.c',
)
