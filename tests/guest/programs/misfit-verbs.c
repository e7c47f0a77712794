/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * An LD_PRELOAD library that makes libibverbs look like a release that our
 * provider does not know, in the way that $MISFIT names.
 */

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PRIVATE "IBVERBS_PRIVATE_34"
/* More than any release has. */
#define OPS 128

/* The library's private functions have no installed header. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

static bool is(const char *misfit)
{
    const char *chosen = getenv("MISFIT");

    return chosen && !strcmp(chosen, misfit);
}

void verbs_register_driver_34(const void *driver)
{
    puts("registered");
}

void verbs_set_ops(struct verbs_context *context, void *const *ops)
{
    typeof(verbs_set_ops) *real = dlvsym(RTLD_NEXT, "verbs_set_ops", PRIVATE);
    const size_t middle = 40;
    void *seen[OPS];

    /* A library with one more operation finds the later ones out of place. */
    for (size_t i = 0; i < OPS; i++) {
        seen[i] = ops[i + (is("first-operation") ||
                           (is("middle-operation") && i >= middle))];
    }
    real(context, seen);
    if (is("context")) {
        context->sz += sizeof(void *);
    }
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    typeof(ibv_qp_to_qp_ex) *real = dlsym(RTLD_NEXT, "ibv_qp_to_qp_ex");

    return is("qp") ? NULL : real(qp);
}
