# SPDX-License-Identifier: GPL-2.0-or-later
# The copies let the program run from the build folder too.

foreach module : ['__init__', 'apparmor', 'arguments', 'cli', 'devices',
                  'document', 'emulator', 'host', 'network', 'nic', 'notes',
                  'request', 'server', 'settings', 'system', 'virsh']
  configure_file(input: module + '.py', output: '@PLAINNAME@', copy: true,
                 install_dir: lab_packages / 'pvrdma_virt')
endforeach
