/*
 * The store that rings a doorbell.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

#ifdef __x86_64__
/*
 * QEMU's emulator can reach a device only from the last instruction of a
 * block; from any other, it unwinds and starts again.  A block ends with its
 * page, so that is where the store lies.
 */
__asm__(".pushsection .text.doorbell, \"ax\"\n"
        ".balign 4096\n"
        ".skip 4096 - 2, 0xcc\n"
        ".globl doorbell_store\n"
        ".hidden doorbell_store\n"
        ".type doorbell_store, @function\n"
        "doorbell_store:\n"
        "movl %esi, (%rdi)\n"
        "ret\n"
        ".size doorbell_store, . - doorbell_store\n"
        ".popsection\n");
#else
void doorbell_store(uint32_t *doorbell, uint32_t value)
{
    __atomic_store_n(doorbell, value, __ATOMIC_RELEASE);
}
#endif
