# SPDX-License-Identifier: GPL-2.0-or-later
#
# Each test is NAME.c, linked with the device and with the files listed.

unit_tests = {
  'test-link-bundle': ['link-fixture.c'],
  'test-link-debug': ['link-fixture.c'],
  'test-link-fabric': ['link-fixture.c'],
  'test-link-route': ['link-fixture.c'],
  'test-link-snooping': ['link-fixture.c'],
  'test-link-socket': ['link-fixture.c'],
  'test-link-trust': ['link-fixture.c'],
}

foreach name, helpers : unit_tests
  test(name, executable(name, [name + '.c', helpers], dependencies: rdma_dep),
       protocol: 'tap', suite: 'unit', timeout: 120)
endforeach

foreach name : ['test-mux-router', 'test-mux-server']
  test(name, executable(name, name + '.c', dependencies: mux_server_dep),
       protocol: 'tap', suite: 'unit', timeout: 120)
endforeach

# These drive whole devices through the harness.
device_tests = [
  'test-abandoned',
  'test-acks',
  'test-bundling',
  'test-calls',
  'test-codec',
  'test-commands',
  'test-confirmed',
  'test-datagram',
  'test-device',
  'test-extended-work',
  'test-inline',
  'test-kernel-verbs',
  'test-multicast',
  'test-numbers',
  'test-pieces',
  'test-qp-state',
  'test-queues',
  'test-rc-errors',
  'test-rc-recovery',
  'test-rc-transfer',
  'test-receive',
  'test-resize',
  'test-resume',
  'test-routes',
  'test-scheduling',
  'test-unreliable',
  'test-windows',
]

foreach name : device_tests
  test(name, executable(name, name + '.c', dependencies: harness_dep),
       protocol: 'tap', suite: 'unit', timeout: 120)
endforeach

foreach name : ['test-link-discovery', 'test-link-vlan']
  test(name, executable(name, [name + '.c', 'vlan-fixture.c'],
                        dependencies: harness_dep),
       protocol: 'tap', suite: 'unit', timeout: 120)
endforeach

foreach name, link_args : {
  'test-one-copy': ['-Wl,--wrap=g_get_monotonic_time,--wrap=g_usleep'],
  'test-shared-ram': [],
}
  test(name, executable(name, [name + '.c', 'lending-fixture.c'],
                        link_args: link_args, dependencies: harness_dep),
       protocol: 'tap', suite: 'unit', timeout: 120)
endforeach

# These have a mock in place of libibverbs.
ibdev_tests = [
  'test-ibdev-addresses',
  'test-ibdev-extensions',
  'test-ibdev-inline',
  'test-ibdev-memory',
  'test-ibdev-peers',
  'test-ibdev-port',
  'test-ibdev-regions',
  'test-ibdev-windows',
]
ibdev_fixture = static_library(
  'ibdev-fixture', 'mock-adapter.c', 'mock-queues.c', 'mock-send-ex.c',
  'mock-windows.c', 'mock-work.c', 'ibdev-fixture.c',
  dependencies: rdma_dep)

foreach name : ibdev_tests
  test(name, executable(name, name + '.c', link_whole: ibdev_fixture,
                        link_args: '-Wl,--wrap=dladdr',
                        dependencies: harness_dep),
       protocol: 'tap', suite: 'unit', timeout: 120)
endforeach

foreach name : ['test-rewrite', 'test-runtime', 'test-runtime-netdev',
                'test-watch']
  test(name, executable(name, name + '.c', 'runtime-fixture.c',
                        dependencies: harness_dep),
       protocol: 'tap', suite: 'unit', timeout: 120)
endforeach

# ThreadSanitizer goes with no other, so this has its own copy of everything.
if meson.get_compiler('c').get_id() == 'clang'
  thread_sanitizer = ['-fno-sanitize=all', '-fsanitize=thread']
  test('test-runtime-threads',
       executable('test-runtime-threads', 'test-runtime-threads.c',
                  'runtime-fixture.c', harness_sources, rdma_library_sources,
                  c_args: thread_sanitizer, link_args: thread_sanitizer,
                  include_directories: rdma_includes,
                  dependencies: [glib, rdma_libraries]),
       env: {'TSAN_OPTIONS': 'halt_on_error=1', 'G_SLICE': 'always-malloc'},
       protocol: 'tap', suite: 'unit', timeout: 300)
endif

subdir('simulation')
