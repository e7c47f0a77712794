/*
 * Stand-ins for functions that would make a fuzzer wait for the kernel.  The
 * linker's --wrap, in meson.build, sends the calls to them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_FUZZ_FAKE_H
#define TESTS_FUZZ_FAKE_H

/* These declare fake_NAME, to be defined, and real_NAME, the original. */
#define FAKE(name) typeof(name) fake_##name __asm__("__wrap_" #name)
#define REAL(name) typeof(name) real_##name __asm__("__real_" #name)

/* Descriptors from here on exist only in the fuzzer. */
#define FIRST_FAKE_FD 100000

#endif
