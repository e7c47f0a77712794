# SPDX-License-Identifier: GPL-2.0-or-later

executable('engine-bench', 'engine-bench.c', dependencies: harness_dep)
