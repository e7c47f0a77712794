# SPDX-License-Identifier: GPL-2.0-or-later
#
# Read by QEMU's build once grafted, and by the top-level meson.build, which
# leaves out the glue.

rdma_sources = []
rdma_glue_sources = []
subdir('base')
subdir('core')
subdir('roce')
subdir('link')
subdir('hostport')
subdir('ibdev')
subdir('vmw')
subdir('runtime')
subdir('qemu')

rdma_libraries = [dependency('libisal'), dependency('libibverbs')]
if meson.get_compiler('c').has_header_symbol('infiniband/verbs.h',
                                             'ibv_wr_flush',
                                             dependencies: rdma_libraries)
  rdma_libraries += declare_dependency(compile_args: '-DHAVE_IBV_WR_FLUSH')
endif

if meson.project_name() == 'qemu'
  system_ss.add(when: 'CONFIG_PVRDMA',
                if_true: [rdma_sources, rdma_glue_sources, rdma_libraries])
endif
