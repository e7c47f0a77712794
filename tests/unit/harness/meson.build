# SPDX-License-Identifier: GPL-2.0-or-later

harness_sources = files(
  'driver.c',
  'host.c',
  'link.c',
  'objects.c',
  'qp.c',
  'work.c',
)
harness_dep = declare_dependency(
  link_with: static_library('harness', harness_sources, dependencies: rdma_dep),
  dependencies: rdma_dep)
