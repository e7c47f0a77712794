# SPDX-License-Identifier: GPL-2.0-or-later
# Install pvrdma-lab, its Python package and its manual.

lab_packages = get_option('datadir') / 'pvrdma'
lab_relative = run_command(
  'realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to',
  get_option('prefix') / get_option('bindir'),
  get_option('prefix') / lab_packages, check: true).stdout().strip()

configure_file(input: 'pvrdma-lab.in', output: 'pvrdma-lab',
               configuration: {'PACKAGES': lab_relative,
                               'VERSION': meson.project_version()},
               install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')
install_subdir('pvrdma_lab', install_dir: lab_packages,
               exclude_directories: ['__pycache__', 'cli/__pycache__',
                                     'image/__pycache__'])
install_man('pvrdma-lab.1')
install_subdir('examples', install_dir: get_option('datadir') / 'doc/pvrdma')
