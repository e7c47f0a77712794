/*
 * What the files of the host-device transport share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VERBS_INTERNAL_H
#define HW_RDMA_VERBS_INTERNAL_H

#include <infiniband/verbs.h>

#include "hw/rdma/host-port.h"
#include "hw/rdma/mux.h"
#include "hw/rdma/trace.h"
#include "hw/rdma/verbs.h"
#include "leases.h"

/* An address handle, counted by g_rc_box. */
typedef struct VerbsAh VerbsAh;
typedef struct VerbsAnswer VerbsAnswer;
typedef struct VerbsGroup VerbsGroup;

typedef struct VerbsPd {
    struct ibv_pd *host;
    GTree *paths;           /* the cache of address handles */
} VerbsPd;

/* What is kept of a send request while the host has it. */
typedef struct VerbsSend {
    uint64_t wr_id;
    VerbsAh *ah;
    uint32_t length;
    uint8_t opcode;
    bool signaled;
} VerbsSend;

typedef struct VerbsQp {
    RdmaQp *guest;
    GList link;             /* its data is set while it waits for a turn */

    /* The rest is unused for QP 1, which has no twin. */
    struct ibv_qp *host;
    RdmaQpState host_state;
    /*
     * The host reports every request, also those that the guest does not
     * signal.  Only a CQ for each QP can be sized to hold them all.
     */
    struct ibv_cq *cq;
    bool armed;
    /* The oldest requests of the guest's send queue, as a ring. */
    VerbsSend *sends;
    uint32_t first_send;
    uint32_t send_count;
    uint32_t recv_count;
    /* The host may still complete receives of the SRQ. */
    bool uses_srq;
    /* NULL until the QP sends an attach message. */
    VerbsAnswer *answer;
    uint32_t answers_due;
} VerbsQp;

struct Verbs {
    RdmaDevice *dev;
    RdmaSource source;
    bool running;

    RdmaHostPort port;
    /* What the port last reported.  These two are atomic. */
    bool port_up;
    uint32_t port_mtu;      /* RdmaMtu */
    void (*port_changed)(void *opaque);
    void *opaque;
    struct ibv_device_attr caps;
    struct ibv_comp_channel *channel;
    /*
     * The wr_id of every send.  Receives keep the guest's, and a failed
     * completion has nothing else that tells the two apart.
     */
    uint64_t send_cookie;
    GQueue turns;
    GQueue groups;          /* of VerbsGroup */
    VerbsLeases *leases;    /* NULL without a subnet */

    RdmaQp *gsi;
    RdmaMuxStream *mux;     /* NULL while there is no daemon */
    int mux_fd;
    bool mux_blocked;
};

static inline Verbs *verbs_of(const RdmaObject *obj)
{
    return obj->dev->transport;
}

static inline struct ibv_pd *verbs_host_pd(const RdmaPd *pd)
{
    return ((VerbsPd *)pd->obj.transport)->host;
}

/* device.c */

/* Tells the operator that the host refused to @action; returns -@err. */
int verbs_refused(const Verbs *verbs, const char *action, int err);
void verbs_warn_missing_gid(const Verbs *verbs, const RdmaGid *gid);
void verbs_schedule(RdmaQp *qp);

/* events.c */

void verbs_refresh_port(Verbs *verbs);
bool verbs_source_init(Verbs *verbs, GError **error);
/* Makes the source wake for @events on @fd; 0 for none. */
void verbs_watch(Verbs *verbs, int fd, uint32_t events);

/* mr.c */

int verbs_mr_create(RdmaMr *mr);

/* path.c */

/* Fails, with a warning, if the host port does not have @sgid. */
bool verbs_path(const Verbs *verbs, const RdmaGid *sgid, const RdmaAv *av,
                struct ibv_ah_attr *attr);
GTree *verbs_path_cache_new(void);
/* Valid until the next call; NULL if the source address is not usable. */
VerbsAh *verbs_ah_find(const RdmaPd *pd, const RdmaAv *av);
void verbs_ah_put(VerbsAh *ah);
/* NULL if the host cannot reach the destination. */
struct ibv_ah *verbs_ah_host(const VerbsAh *ah);

/* qp.c */

int verbs_qp_create(RdmaQp *qp);
void verbs_qp_destroy(RdmaQp *qp);
int verbs_qp_modify(RdmaQp *qp, const RdmaQpAttr *attr, uint32_t mask);
void verbs_qp_changed(RdmaQp *qp, uint32_t mask);
void verbs_qp_query(RdmaQp *qp, RdmaQpAttr *attr);
/* After a failed completion: the guest's QP takes its twin's state. */
void verbs_qp_follow(VerbsQp *vqp);
int verbs_srq_create(RdmaSrq *srq);
int verbs_srq_modify(RdmaSrq *srq, uint32_t limit);

/* work.c */

void verbs_post_recv(RdmaQp *qp);
void verbs_post_srq(RdmaSrq *srq);
/* Returns the work done.  If that is less than @budget, no more is left. */
int verbs_qp_run(VerbsQp *vqp, int budget);
/* Forgets all work of a twin that is reset or destroyed. */
void verbs_qp_forget_work(VerbsQp *vqp);
/* Retires the oldest send request, which the host never saw. */
void verbs_finish_send(RdmaQp *qp, const RdmaSendWr *wr, RdmaStatus status);

/* multicast.c */

int verbs_qp_attach(RdmaQp *qp, const RdmaGid *mgid, bool attached);
/*
 * If @wr is an attach message, serves it and makes @host carry the answer.
 * The QP must have no send in progress.
 */
bool verbs_answer(VerbsQp *vqp, const RdmaSendWr *wr, struct ibv_send_wr *host);
void verbs_answer_free(VerbsAnswer *answer);

/* gsi.c */

/* Like verbs_qp_run(). */
int verbs_gsi_run(RdmaQp *qp, int budget);
void verbs_gsi_receive(Verbs *verbs, const RdmaMuxMessage *msg);

/* mux-client.c */

/* Returns false if the message is lost. */
bool verbs_mux_send(Verbs *verbs, const RdmaMuxMessage *msg);
/* Claims or releases a GID. */
void verbs_mux_announce(Verbs *verbs, RdmaMuxType type, const RdmaGid *gid);
void verbs_mux_watch(Verbs *verbs);
void verbs_mux_dispatch(Verbs *verbs);

#endif
