/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: check that an RDMA path delivers every byte.
 */

#include "rdma-check.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    Options opts;
    Endpoint ep = { .opts = &opts, .read_depth = UINT8_MAX };
    bool passed;

    /* Scripts wait for our lines on a pipe. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    options_parse(&opts, argc, argv);
    ep.side = opts.server ? CLIENT : SERVER;
    ep.plan = opts.plan;

    if (opts.tcp) {
        connect_with_tcp(&ep);
    } else {
        connect_with_cm(&ep);
    }
    passed = run_rounds(&ep);
    ep.link.close(&ep);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
