# SPDX-License-Identifier: GPL-2.0-or-later
# Programs that the guest tests run inside guests.

executable('verbs-cases',
  files(
    'cases-datagram.c',
    'cases-error.c',
    'cases-event.c',
    'cases-pieces.c',
    'cases-posting.c',
    'cases-process.c',
    'cases-query.c',
    'cases-refusal.c',
    'cases-region.c',
    'cases-resize.c',
    'cases-transfer.c',
    'pair.c',
    'verbs-cases.c',
  ),
  dependencies: [glib, ibverbs])

shared_module('faulty-verbs', 'faulty-verbs.c',
  name_prefix: '',
  dependencies: [ibverbs, dependency('dl')])

shared_module('known-adapter', 'known-adapter.c',
  name_prefix: '',
  dependencies: [ibverbs, dependency('dl')])

shared_module('listen-first', 'listen-first.c',
  name_prefix: '',
  dependencies: [rdmacm, dependency('dl')])

executable('many-qps', files('many-qps.c', 'pair.c'),
  dependencies: [glib, ibverbs])

executable('mcast-member', 'mcast-member.c', dependencies: [glib, ibverbs])

shared_module('misfit-verbs', 'misfit-verbs.c',
  name_prefix: '',
  link_args: ['-Wl,--no-as-needed', '-libverbs', '-Wl,--version-script=' +
              meson.current_source_dir() / 'misfit-verbs.map'],
  dependencies: [ibverbs, dependency('dl')])

executable('rc-steps', files('rc-steps.c', 'pair.c'),
  dependencies: [glib, ibverbs])

executable('rds-check', 'rds-check.c', dependencies: glib)

executable('sa-request', 'sa-request.c', dependencies: [glib, ibumad])
