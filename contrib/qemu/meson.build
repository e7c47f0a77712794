# SPDX-License-Identifier: GPL-2.0-or-later
# Install the QEMU that scripts/build made, beside the distribution's.

if get_option('qemu') != ''
  install_data(get_option('qemu'),
               rename: 'qemu-system-x86_64-pvrdma',
               install_dir: get_option('bindir'),
               install_mode: 'rwxr-xr-x')
  install_man('qemu-system-x86_64-pvrdma.1')
endif
