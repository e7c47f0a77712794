/*
 * The mailbox: the first page of a CQ that the program never sees.  It holds
 * our calls to the device, and what the driver's commands cannot carry.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "provider.h"

#define FEATURES (PVRDMA_FEATURE_BASE | PVRDMA_FEATURE_UC | \
                  PVRDMA_FEATURE_WINDOWS_1 | PVRDMA_FEATURE_WINDOWS_2 | \
                  PVRDMA_FEATURE_ATOMIC_WRITE | PVRDMA_FEATURE_FLUSH | \
                  PVRDMA_FEATURE_SRQ_RESIZE | PVRDMA_FEATURE_QUIET_RECEIVES)

void signals_block(sigset_t *old)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, old);
}

void signals_restore(const sigset_t *old)
{
    pthread_sigmask(SIG_SETMASK, old, NULL);
}

int explain(int error, PvrdmaQueueHeader *header)
{
    int refusal = __atomic_exchange_n(&header->refusal, 0, __ATOMIC_RELAXED);

    return error == EFAULT && refusal ? refusal : error;
}

static int call_through(Context *context, const Cq *cq, PvrdmaCall *call)
{
    PvrdmaCall *slot = &((PvrdmaMailbox *)cq->buffer.start)->call;

    call->ticket = cq->ibv.cqe;
    *slot = *call;
    ring_doorbell(&context->ibv, PVRDMA_DOORBELL_CALL,
                  PVRDMA_CALL | cq->handle);
    /* A read pushes a write that was posted. */
    if (__atomic_load_n(&slot->code, __ATOMIC_ACQUIRE)) {
        (void)*(volatile uint32_t *)context->doorbells;    /* an access */
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    *call = *slot;
    /* No answer means that the device has gone. */
    return call->code ? EIO : (int)call->error;
}

static int open_extensions(Context *context)
{
    struct ibv_device_attr_ex attr;
    PvrdmaCall call = {
        .code = PVRDMA_CALL_OPEN,
        .open = { PVRDMA_EXTENSION_VERSION, FEATURES },
    };
    Cq *cq;
    int error = ibverbs.query_device_any(&context->ibv, NULL, &attr,
                                         sizeof(attr.orig_attr), NULL, NULL);

    error = error ? error : cq_new(&context->ibv, 0, NULL, 0, &cq);
    if (error) {
        /* The device refuses a CQ of one entry only for want of room. */
        return error == EFAULT ? ENOMEM : error;
    }
    error = call_through(context, cq, &call);
    if (error) {
        provider_destroy_cq(&cq->ibv);
        return error;
    }
    context->kernel = attr.orig_attr;
    context->features = call.open.features;
    context->max_mr_size = call.open.max_mr_size;
    context->mailbox_cq = cq;
    __atomic_store_n(&context->mailbox, (PvrdmaMailbox *)cq->buffer.start,
                     __ATOMIC_RELEASE);
    return 0;
}

/* Not when the context opens: no CQ can be made until that has returned. */
int mailbox_open(Context *context)
{
    sigset_t old;
    int error;

    if (__atomic_load_n(&context->mailbox, __ATOMIC_ACQUIRE)) {
        return 0;
    }
    signals_block(&old);
    pthread_mutex_lock(&context->lock);
    error = context->mailbox ? 0 : open_extensions(context);
    pthread_mutex_unlock(&context->lock);
    signals_restore(&old);
    return error;
}

void mailbox_begin(Context *context, const PvrdmaNext *next, sigset_t *old)
{
    signals_block(old);
    pthread_mutex_lock(&context->lock);
    context->mailbox->next = next ? *next : (PvrdmaNext) { };
}

int mailbox_end(Context *context, int error, const sigset_t *old)
{
    error = explain(error, &context->mailbox->header);
    pthread_mutex_unlock(&context->lock);
    signals_restore(old);
    return error;
}

int mailbox_call_locked(Context *context, PvrdmaCall *call)
{
    return call_through(context, context->mailbox_cq, call);
}

int mailbox_call(Context *context, PvrdmaCall *call)
{
    int error;

    pthread_mutex_lock(&context->lock);
    error = mailbox_call_locked(context, call);
    pthread_mutex_unlock(&context->lock);
    return error;
}
