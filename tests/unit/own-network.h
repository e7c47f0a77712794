/*
 * A network namespace of the test's own, with root or without.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_OWN_NETWORK_H
#define TESTS_OWN_NETWORK_H

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "hw/rdma/util.h"

static inline void enter_new_network(void)
{
    g_autofree char *map = g_strdup_printf("0 %u 1", geteuid());
    int fd;

    if (!unshare(CLONE_NEWNET)) {
        return;
    }
    g_assert_no_errno(unshare(CLONE_NEWUSER | CLONE_NEWNET));
    fd = open("/proc/self/uid_map", O_WRONLY);
    g_assert_no_errno(write(fd, map, strlen(map)));
    close(fd);
}

#endif
