# SPDX-License-Identifier: GPL-2.0-or-later
# rdma-check, which compares every byte that an RDMA path carries.

has_flush = meson.get_compiler('c').has_header_symbol(
  'infiniband/verbs.h', 'ibv_wr_flush', dependencies: ibverbs)

rdma_check = executable('rdma-check',
  files(
    'connect-cm.c',
    'connect-tcp.c',
    'cq.c',
    'endpoint.c',
    'main.c',
    'options.c',
    'post.c',
    'rounds.c',
    'run.c',
    'transfer.c',
    'unreliable.c',
    'util.c',
    'windows.c',
  ),
  c_args: has_flush ? ['-DHAVE_IBV_WR_FLUSH'] : [],
  dependencies: [glib, ibverbs, rdmacm],
  install: true)

install_man('rdma-check.1')
