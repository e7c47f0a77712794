# SPDX-License-Identifier: GPL-2.0-or-later

simulation = executable(
  'simulation', 'keys.c', 'main.c', 'model.c', 'model-requester.c',
  'model-responder.c', 'network.c', 'node.c', 'oracle.c', 'oracle-unreliable.c',
  'program.c', 'run.c', 'scenario.c', 'upset.c', dependencies: harness_dep)

# The first seed and the count.
foreach suite, seeds : {'unit': [0, 1000], 'full': [1000, 5000],
                        'soak': [6000, 100000]}
  test('simulation-@0@'.format(seeds[1]), simulation,
       args: [seeds[0].to_string(), seeds[1].to_string()], protocol: 'tap',
       suite: suite, timeout: 120 + seeds[1] / 10)
endforeach
