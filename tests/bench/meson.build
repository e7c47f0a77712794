# SPDX-License-Identifier: GPL-2.0-or-later

executable('engine-bench', 'engine-bench.c', dependencies: harness_dep)

executable('register-bench', 'register-bench.c', dependencies: [glib, ibverbs])
