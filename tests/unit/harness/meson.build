# SPDX-License-Identifier: GPL-2.0-or-later

harness_sources = files('driver.c', 'extension.c', 'host.c', 'link.c',
                        'objects.c', 'pair.c', 'qp.c', 'real-link.c', 'work.c')
# It names no copy of the device, since the fuzzers have their own.
harness_library = static_library(
  'harness', harness_sources,
  dependencies: rdma_dep.partial_dependency(compile_args: true, includes: true))
harness_dep = declare_dependency(link_with: harness_library,
                                 dependencies: rdma_dep)
