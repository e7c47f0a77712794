/*
 * Where work comes from when it does not come from the guest: the links, or
 * a host adapter.  One descriptor stands for all of a source's descriptors
 * and timers, so that any event loop can drive it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_SOURCE_H
#define HW_RDMA_SOURCE_H

#include "hw/rdma/util.h"

typedef struct RdmaSource RdmaSource;

struct RdmaSource {
    /* When it is readable, call dispatch() and then run the transport. */
    int fd;

    /* These two need the engine's lock. */
    void (*dispatch)(RdmaSource *source);
    /*
     * While the VM is stopped the transport does not run, and the source
     * touches no guest memory.  It starts out stopped.
     */
    void (*set_running)(RdmaSource *source, bool running);

    /*
     * These two take no lock and make no system call, and any thread may call
     * them while another holds the engine's lock.
     *
     * has_work() says whether running the transport would find something new.
     * After want_wakeups(true), which is a full barrier, the next such thing
     * makes @fd readable; so call has_work() once more before sleeping.  One
     * wake-up may use up the request.
     */
    bool (*has_work)(RdmaSource *source);
    void (*want_wakeups)(RdmaSource *source, bool want);
};

#endif
