/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * An LD_PRELOAD library that lets a test put perftest's connections in order.
 *
 * With -R, perftest 4.5 makes two rounds of connections. Its ends shake hands
 * before the server's second rdma_listen(), not after it, and a client that
 * comes too early crashes, on any device. So here a server says when it
 * listens, and a client's second rdma_connect() waits for a byte of input.
 */

#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
    typeof(rdma_listen) *real_listen = dlsym(RTLD_NEXT, "rdma_listen");
    static int listens;
    int result = real_listen(id, backlog);

    fprintf(stderr, "listen %d\n", ++listens);
    return result;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    typeof(rdma_connect) *real_connect = dlsym(RTLD_NEXT, "rdma_connect");
    static int connects;

    if (++connects == 2) {
        getchar();
    }
    return real_connect(id, conn_param);
}
