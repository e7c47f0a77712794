/*
 * A first RDMA program: the client sends messages, and checks their echoes
 *
 *     gcc -o echo echo.c -lrdmacm -libverbs
 *     pvrdma-lab run -n 2 --pair -- ./echo
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include <err.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>

#define PORT "7471"
#define ROUNDS 200
#define SIZE 4096

static struct {
    char in[SIZE];
    char out[SIZE];
} buffers;

static void must(int failed, const char *what)
{
    if (failed) {
        err(1, "%s", what);
    }
}

/* With no @server, wait for a client.  Either way, the result has a QP. */
static struct rdma_cm_id *make_endpoint(const char *server)
{
    struct rdma_addrinfo hints = {
        .ai_flags = server ? 0 : RAI_PASSIVE,
        .ai_port_space = RDMA_PS_TCP,
    };
    struct ibv_qp_init_attr qp = {
        .cap = { .max_send_wr = 2, .max_recv_wr = 2,
                 .max_send_sge = 1, .max_recv_sge = 1 },
        .sq_sig_all = 1,
    };
    struct rdma_addrinfo *address;
    struct rdma_cm_id *id;

    must(rdma_getaddrinfo(server, PORT, &hints, &address), "address");
    must(rdma_create_ep(&id, address, NULL, &qp), "endpoint");
    rdma_freeaddrinfo(address);
    if (!server) {
        must(rdma_listen(id, 1), "listen");
        must(rdma_get_request(id, &id), "request");
    }
    return id;
}

static void await(int (*next)(struct rdma_cm_id *, struct ibv_wc *),
                  struct rdma_cm_id *id)
{
    struct ibv_wc wc;

    must(next(id, &wc) != 1, "completion");
    if (wc.status != IBV_WC_SUCCESS) {
        errx(1, "%s", ibv_wc_status_str(wc.status));
    }
}

static void post_receive(struct rdma_cm_id *id, struct ibv_mr *mr)
{
    must(rdma_post_recv(id, NULL, buffers.in, SIZE, mr), "receive");
}

static void post_send(struct rdma_cm_id *id, struct ibv_mr *mr)
{
    must(rdma_post_send(id, NULL, buffers.out, SIZE, mr, 0), "send");
}

static void run_client(struct rdma_cm_id *id, struct ibv_mr *mr)
{
    must(rdma_connect(id, NULL), "connect");
    for (int round = 0; round < ROUNDS; round++) {
        memset(buffers.out, round + 1, SIZE);
        post_receive(id, mr);
        post_send(id, mr);
        await(rdma_get_send_comp, id);
        await(rdma_get_recv_comp, id);
        if (memcmp(buffers.in, buffers.out, SIZE)) {
            errx(1, "echo %d differs", round);
        }
    }
    printf("%d echoes of %d bytes were right\n", ROUNDS, SIZE);
}

static void run_server(struct rdma_cm_id *id, struct ibv_mr *mr)
{
    struct rdma_cm_event *event;

    post_receive(id, mr);
    must(rdma_accept(id, NULL), "accept");
    for (int round = 0; round < ROUNDS; round++) {
        await(rdma_get_recv_comp, id);
        if (round) {
            await(rdma_get_send_comp, id);
        }
        memcpy(buffers.out, buffers.in, SIZE);
        post_receive(id, mr);
        post_send(id, mr);
    }

    /* The last echo may have to be sent again, so let the client hang up. */
    must(rdma_get_cm_event(id->channel, &event), "event");
    rdma_ack_cm_event(event);
}

int main(int argc, char **argv)
{
    const char *server = argc > 1 ? argv[1] : NULL;
    struct rdma_cm_id *id = make_endpoint(server);
    struct ibv_mr *mr = rdma_reg_msgs(id, &buffers, sizeof(buffers));

    must(!mr, "register");
    (server ? run_client : run_server)(id, mr);
    rdma_disconnect(id);
    return 0;
}
