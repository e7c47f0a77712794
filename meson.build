# SPDX-License-Identifier: GPL-2.0-or-later
#
# All that builds without QEMU: the device as a library, its unit tests, and
# the programs in contrib/.  scripts/build adds QEMU itself.

project('pvrdma', 'c', version: '0.1.0', license: 'GPL-2.0-or-later',
        meson_version: '>=1.0',
        default_options: ['c_std=gnu11', 'warning_level=2',
                          'buildtype=debugoptimized'])

add_project_arguments(
  '-D_GNU_SOURCE', '-DPVRDMA_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wmissing-prototypes', '-Wno-unused-parameter',
  '-Wno-sign-compare', '-Wno-missing-field-initializers',
  language: 'c')

glib = dependency('glib-2.0')
ibverbs = dependency('libibverbs')
rdmacm = dependency('librdmacm')
ibumad = dependency('libibumad')

subdir('hw/rdma')
rdma_includes = include_directories('include', '.')
rdma_library_sources = [rdma_sources, files('hw/rdma/base/trace-stderr.c')]
rdma_library = static_library('rdma', rdma_library_sources,
                              include_directories: rdma_includes,
                              dependencies: [glib, rdma_libraries],
                              build_by_default: false)
rdma_dep = declare_dependency(link_with: rdma_library,
                              include_directories: rdma_includes,
                              dependencies: [glib, rdma_libraries])

subdir('contrib/guest')
subdir('contrib/lab')
subdir('contrib/libvirt')
subdir('contrib/provider')
subdir('contrib/qemu')
subdir('contrib/rdma-check')
subdir('contrib/rdmacm-mux')
subdir('contrib/vfio-user')

unit_tests_wanted = get_option('tests') or get_option('fuzzers')
if get_option('test_programs') or unit_tests_wanted
  subdir('tests/guest/programs')
  subdir('tests/unit/harness')
  subdir('tests/bench')
endif
if unit_tests_wanted
  subdir('tests/unit')
endif
if get_option('fuzzers')
  subdir('tests/fuzz')
endif

# Each install rewrites this file.  If root's made it, no user could install
# after that.
run_command('touch', meson.project_build_root() / 'meson-logs/install-log.txt',
            check: true)
