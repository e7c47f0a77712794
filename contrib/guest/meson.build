# SPDX-License-Identifier: GPL-2.0-or-later
# For guests: the stock provider's multicast library, and pvrdma-guest.

shared_module('pvrdma-mcast', 'mcast.c',
  include_directories: rdma_includes,
  dependencies: [ibverbs, dependency('dl')],
  install: true)

install_man('pvrdma-mcast.7')

# Only the guest package, in debian/ here, installs this command.
configure_file(input: 'pvrdma-guest.in', output: 'pvrdma-guest',
               configuration: {'VERSION': meson.project_version()})
