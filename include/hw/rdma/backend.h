/*
 * Where work comes from when it does not come from the guest: the links, or
 * a host adapter.  One descriptor stands for all of a backend's descriptors
 * and timers, so that any event loop can drive it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_BACKEND_H
#define HW_RDMA_BACKEND_H

#include "hw/rdma/util.h"

typedef struct RdmaBackend RdmaBackend;

struct RdmaBackend {
    /* When it is readable, call dispatch() and then run the transport. */
    int fd;

    /* These two need the device's lock. */
    void (*dispatch)(RdmaBackend *backend);
    /*
     * While the VM is stopped the transport does not run, and the backend
     * touches no guest memory.  It starts out stopped.
     */
    void (*set_running)(RdmaBackend *backend, bool running);

    /*
     * These two take no lock and make no system call, and any thread may call
     * them while another holds the device's lock.
     *
     * has_work() says whether running the transport would find something new.
     * After want_wakeups(true), which is a full barrier, the next such thing
     * makes @fd readable; so call has_work() once more before sleeping.  One
     * wake-up may use up the request.
     */
    bool (*has_work)(RdmaBackend *backend);
    void (*want_wakeups)(RdmaBackend *backend, bool want);
};

#endif
