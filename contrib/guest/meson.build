# SPDX-License-Identifier: GPL-2.0-or-later
# The library that lets programs in a guest attach QPs to multicast groups.

shared_module('pvrdma-mcast', 'mcast.c',
  include_directories: rdma_includes,
  dependencies: [ibverbs, dependency('dl')],
  install: true)

install_man('pvrdma-mcast.7')
