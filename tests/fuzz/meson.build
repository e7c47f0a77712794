# SPDX-License-Identifier: GPL-2.0-or-later
#
# libFuzzer targets; see docs/devel/fuzzing.md.

# A second copy of the device, which tells the fuzzer what it has reached.
fuzz_headers = rdma_dep.partial_dependency(compile_args: true, includes: true)
# Inputs are mostly small choices, so tracing comparisons gains too little.
guided = ['-O2', '-fsanitize=fuzzer-no-link',
          '-fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls']
guided_dep = declare_dependency(
  link_with: static_library('rdma-guided', rdma_library_sources, c_args: guided,
                            dependencies: [fuzz_headers, rdma_libraries]),
  dependencies: [fuzz_headers, glib, rdma_libraries])
scene_dep = declare_dependency(
  link_with: [static_library('scene', 'scene.c', 'steps.c',
                             dependencies: fuzz_headers),
              harness_library],
  dependencies: guided_dep)

# The device's fuzzers are not guided by their own code, which would only slow
# them down.  For 'fakes', see fake.h.
fuzzers = {
  'calls': {'sources': files('process.c')},
  'commands': {},
  'packets': {},
  'rings': {},
  'state': {},
  'bundles': {'with': guided_dep, 'sources': files('../unit/link-fixture.c')},
  'fabric': {'with': guided_dep,
             'sources': files('../unit/link-fixture.c', 'fake-ram.c',
                              'fake-rings.c', 'fake-sockets.c'),
             'fakes': ['accept4', 'close', 'epoll_create1', 'epoll_ctl',
                       'epoll_wait', 'eventfd', 'eventfd_read', 'eventfd_write',
                       'fabric_dir_connect', 'fabric_dir_join', 'getrandom',
                       'g_get_monotonic_time', 'g_usleep',
                       'link_ram_add', 'link_ram_clear', 'link_ram_export',
                       'link_ring_create_file', 'link_ring_detach',
                       'link_ring_file_is_safe', 'link_ring_map',
                       'link_ring_unmap', 'poll', 'recvmsg', 'sendmsg',
                       'timerfd_create']},
  'mux': {'with': mux_server_dep, 'c_args': guided,
          'fakes': ['recv']},
  'vfio-user': {'with': [server_dep, guided_dep], 'c_args': guided},
}

# Leaks are still reported at exit.
options = ['-seed=1', '-max_len=256', '-len_control=20', '-entropic=0',
           '-use_counters=0', '-timeout=60', '-detect_leaks=0']
quick_asan = {'ASAN_OPTIONS': 'malloc_context_size=0:quarantine_size_mb=1'}

foreach name, fuzzer : fuzzers
  link_args = ['-fsanitize=fuzzer']
  foreach fake : fuzzer.get('fakes', [])
    link_args += '-Wl,--wrap=' + fake
  endforeach
  program = executable('fuzz-' + name,
                       ['fuzz-@0@.c'.format(name), fuzzer.get('sources', [])],
                       c_args: fuzzer.get('c_args', '-O2'),
                       link_args: link_args,
                       dependencies: fuzzer.get('with', scene_dep))
  test('fuzz-' + name, program, suite: 'unit', timeout: 300, env: quick_asan,
       args: [options, '-runs=30000'])
  test('fuzz-@0@-soak'.format(name), program, suite: 'soak', timeout: 0,
       env: quick_asan, args: [options, '-runs=10000000'])
endforeach
