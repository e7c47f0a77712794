# SPDX-License-Identifier: GPL-2.0-or-later
# rdma-check, which compares every byte that an RDMA path carries.

rdma_check = executable('rdma-check',
  files(
    'connect-cm.c',
    'connect-tcp.c',
    'endpoint.c',
    'main.c',
    'options.c',
    'rounds.c',
    'transfer.c',
    'util.c',
  ),
  dependencies: [glib, ibverbs, rdmacm],
  install: true)

install_man('rdma-check.1')
