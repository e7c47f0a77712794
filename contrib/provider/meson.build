# SPDX-License-Identifier: GPL-2.0-or-later
# Our libibverbs provider, for guests.  libibverbs adds its own suffix to the
# name that RDMAV_DRIVERS gives; one file serves all that ibverbs.c knows.

provider_dir = get_option('libdir') / 'pvrdma'
provider_suffixes = ['57', '59', '64', '65']

provider = shared_module('pvrdma-rdmav34',
  files(
    'address.c',
    'cq.c',
    'device.c',
    'doorbell.c',
    'ibverbs.c',
    'mailbox.c',
    'memory.c',
    'poll.c',
    'post.c',
    'qp-attr.c',
    'qp.c',
    'query.c',
    'resize.c',
    'srq.c',
    'wr.c',
  ),
  include_directories: rdma_includes,
  dependencies: [ibverbs, dependency('dl'), dependency('threads')],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: provider_dir)

provider_files = [provider]
foreach suffix : provider_suffixes
  name = 'libpvrdma-rdmav@0@.so'.format(suffix)
  provider_files += custom_target(
    name, output: name, depends: provider, build_by_default: true,
    command: ['ln', '-sf', 'libpvrdma-rdmav34.so', '@OUTPUT@'])
  install_symlink(name, install_dir: provider_dir,
                  pointing_to: 'libpvrdma-rdmav34.so')
endforeach
alias_target('provider', provider_files)
