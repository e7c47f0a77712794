rdma_glue_sources += files(
  'discovery.c',
  'engine.c',
  'ibdev.c',
  'lease.c',
  'listing.c',
  'memory.c',
  'migration.c',
  'monitor.c',
  'nic.c',
  'pci.c',
  'trace.c',
)
