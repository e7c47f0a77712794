rdma_sources += files(
  'counters.c',
  'icrc.c',
  'interface.c',
  'loan.c',
  'opcode.c',
  'packet.c',
  'poller.c',
  'port.c',
  'report.c',
  'section.c',
  'stream.c',
)
