rdma_sources += files(
  'channel.c',
  'dir.c',
  'fabric.c',
  'receiver.c',
  'sender.c',
  'trust.c',
)
