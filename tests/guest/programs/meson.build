# SPDX-License-Identifier: GPL-2.0-or-later
# Programs that the guest tests run inside guests.

executable('verbs-cases',
  files(
    'cases-datagram.c',
    'cases-error.c',
    'cases-event.c',
    'cases-query.c',
    'cases-transfer.c',
    'pair.c',
    'verbs-cases.c',
  ),
  dependencies: [glib, ibverbs])

shared_module('faulty-verbs', 'faulty-verbs.c',
  name_prefix: '',
  dependencies: [ibverbs, dependency('dl')])
