# SPDX-License-Identifier: GPL-2.0-or-later

simulation = executable('simulation', 'flow.c', 'main.c', 'network.c',
                        dependencies: harness_dep)

foreach suite, seeds : {'unit': 300, 'full': 3000, 'soak': 100000}
  test('simulation-@0@'.format(seeds), simulation,
       args: ['0', seeds.to_string()], protocol: 'tap', suite: suite,
       timeout: 120 + seeds / 10)
endforeach
