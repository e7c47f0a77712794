# SPDX-License-Identifier: GPL-2.0-or-later
#
# Each test is NAME.c, linked with the device and with the files listed.

unit_tests = {
}

foreach name, helpers : unit_tests
  test(name, executable(name, [name + '.c', helpers], dependencies: rdma_dep),
       protocol: 'tap', suite: 'unit', timeout: 120)
endforeach
