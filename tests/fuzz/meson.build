# SPDX-License-Identifier: GPL-2.0-or-later
#
# libFuzzer targets; see docs/fuzzing.md.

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

# 'runs' is the number of inputs in the default suite.  The device's fuzzers
# are not guided by their own code, which would only slow them down.
fuzzers = {
  'commands': {'runs': 30000},
  'packets': {'runs': 30000},
  'rings': {'runs': 30000},
  'state': {'runs': 20000},
  'fabric': {'runs': 2500, 'with': guided_dep, 'c_args': guided,
             'sources': files('../unit/link-fixture.c')},
  'mux': {'runs': 10000, 'with': mux_server_dep, 'c_args': guided},
}

# Leaks are still reported at exit.
options = ['-seed=1', '-max_len=256', '-len_control=20', '-entropic=0',
           '-timeout=60', '-detect_leaks=0']
quick_asan = {'ASAN_OPTIONS': 'malloc_context_size=0:quarantine_size_mb=1'}

foreach name, fuzzer : fuzzers
  program = executable('fuzz-' + name,
                       ['fuzz-@0@.c'.format(name), fuzzer.get('sources', [])],
                       c_args: fuzzer.get('c_args', []),
                       link_args: '-fsanitize=fuzzer',
                       dependencies: fuzzer.get('with', scene_dep))
  test('fuzz-' + name, program, suite: 'unit', timeout: 300, env: quick_asan,
       args: [options, '-runs=@0@'.format(fuzzer['runs'])])
  test('fuzz-@0@-soak'.format(name), program, suite: 'soak', timeout: 0,
       env: quick_asan, args: [options, '-runs=10000000'])
endforeach
