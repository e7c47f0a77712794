# SPDX-License-Identifier: GPL-2.0-or-later
# Install pvrdma-libvirt, its manual and the example domains.

configure_file(input: 'pvrdma_libvirt.py', output: 'pvrdma-libvirt',
               configuration: {'VERSION': meson.project_version()},
               install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')
install_man('pvrdma-libvirt.1')
install_subdir('examples', strip_directory: true,
               install_dir: get_option('datadir') / 'doc/pvrdma/libvirt')
