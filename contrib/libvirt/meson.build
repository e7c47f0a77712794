# SPDX-License-Identifier: GPL-2.0-or-later
# Install pvrdma-libvirt, its manual, its AppArmor rules and the examples.

configure_file(input: 'pvrdma_libvirt.py', output: 'pvrdma-libvirt',
               configuration: {'PACKAGES': lab_relative,
                               'VERSION': meson.project_version()},
               install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')
subdir('pvrdma_virt')
install_man('pvrdma-libvirt.1')
install_data('apparmor/pvrdma', install_dir: get_option('sysconfdir') /
             'apparmor.d/abstractions/libvirt-qemu.d')
install_subdir('examples', strip_directory: true,
               install_dir: get_option('datadir') / 'doc/pvrdma/libvirt')
