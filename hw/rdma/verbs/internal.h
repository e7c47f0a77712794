/*
 * What the files of the host-device transport share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_VERBS_INTERNAL_H
#define HW_RDMA_VERBS_INTERNAL_H

#include <infiniband/verbs.h>

#include "host-addresses.h"
#include "hw/rdma/host-port.h"
#include "hw/rdma/mux.h"
#include "hw/rdma/trace.h"
#include "hw/rdma/verbs.h"
#include "subnets.h"

/* The host's wr_id of every send.  Those of receives count from 1. */
#define VERBS_SEND_ID 0

/* An address handle, counted by g_rc_box. */
typedef struct VerbsAh VerbsAh;
typedef struct VerbsAnswer VerbsAnswer;
typedef struct VerbsGroup VerbsGroup;

typedef struct VerbsProvider {
    const char *name;
    /* Its ibv_poll_cq() copies small payloads to the addresses of a request. */
    bool scatters;
} VerbsProvider;

/* Counted by g_rc_box: it lingers while a request may write to it. */
typedef struct VerbsRegion {
    Verbs *verbs;
    uint8_t *row;
    size_t size;
    bool scattered_to;      /* the provider may write to the row */
    struct ibv_mr *local;   /* NULL once the guest has destroyed it */
    struct ibv_mr *remote;  /* NULL without remote access */
} VerbsRegion;

typedef struct VerbsSgl {
    int count;
    uint64_t length;
    GSList *regions;        /* those that it may write; a reference to each */
    struct ibv_sge sge[RDMA_MAX_SGE + 1];
} VerbsSgl;

typedef struct VerbsSrq {
    struct ibv_srq *host;
    GHashTable *recvs;      /* what the host has, by its wr_id */
} VerbsSrq;

typedef struct VerbsPd {
    struct ibv_pd *host;
    GTree *paths;           /* the cache of address handles */
} VerbsPd;

/* What is kept of a send request while the host has it. */
typedef struct VerbsSend {
    uint64_t wr_id;
    VerbsAh *ah;
    GSList *regions;
    uint32_t stage_end;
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
    /* Their inline data, as a ring of bytes; NULL until there is some. */
    struct ibv_mr *stage;
    uint32_t stage_head;
    uint32_t stage_tail;
    GHashTable *recvs;      /* what the host has, by its wr_id */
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
    bool nic_unplugged;     /* atomic */
    void (*port_changed)(void *opaque);
    void *opaque;
    struct ibv_device_attr caps;
    struct ibv_comp_channel *channel;
    const VerbsProvider *provider;
    /* Ends receives that must go no further.  No QP is in its PD. */
    struct ibv_mr *sink;
    struct ibv_pd *sink_pd;
    uint64_t last_recv_id;
    /* Regions that the guest has destroyed, and that requests still name. */
    uint32_t lingering_regions;
    uint64_t lingering_bytes;
    uint64_t uncounted_mappings;
    GQueue turns;
    GQueue groups;          /* of VerbsGroup */
    VerbsSubnets subnets;
    VerbsAddresses *addresses;  /* NULL if the operator must add them */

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

/* nic.c */

bool verbs_nic_is_down(const Verbs *verbs);

/* provider.c */

const VerbsProvider *verbs_provider_find(const RdmaHostPort *port,
                                         GError **error);

/* buffer.c */

/* Sets errno if it fails. */
struct ibv_mr *verbs_buffer_new(struct ibv_pd *pd, size_t size);
void verbs_buffer_free(struct ibv_mr *buffer);

/* row.c */

/* NULL, with a warning, if it fails. */
uint8_t *verbs_row_map(const RdmaMr *mr, size_t size);
/* Puts empty pages in place of the guest's, so the addresses stay ours. */
void verbs_row_cover(uint8_t *row, size_t size, int protection);

/* mr.c */

int verbs_mr_create(RdmaMr *mr);
void verbs_mr_destroy(VerbsRegion *region);
void verbs_region_put(void *region);

/* sgl.c */

/* If an entry lacks @access, it returns false with those before it. */
bool verbs_sgl_translate(const RdmaPd *pd, const RdmaSgl *sgl, uint32_t access,
                         VerbsSgl *host);
/* Whether the provider may have copied to a region that was gone. */
bool verbs_regions_lost(const GSList *regions);
void verbs_regions_release(GSList *regions);

/* path.c */

/* Warns if the operator has not given @gid to the guest. */
bool verbs_may_use(const Verbs *verbs, const RdmaGid *gid);
/* Fails, with a warning, unless @sgid is the guest's and the port has it. */
bool verbs_path(const Verbs *verbs, const RdmaGid *sgid, const RdmaAv *av,
                struct ibv_ah_attr *attr);
/* For messages that never leave the port; NULL if the host refuses. */
struct ibv_ah *verbs_path_to_self(const RdmaPd *pd);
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
void verbs_srq_destroy(VerbsSrq *vsrq);
int verbs_srq_modify(RdmaSrq *srq, uint32_t limit);

/* recv.c */

GHashTable *verbs_recvs_new(void);
void verbs_post_recv(RdmaQp *qp);
void verbs_post_srq(RdmaSrq *srq);
void verbs_complete_recv(VerbsQp *vqp, const struct ibv_wc *host);
void verbs_forget_recv(VerbsQp *vqp, uint64_t host_id);

/* send.c */

/* Returns the work done. */
int verbs_post_sends(VerbsQp *vqp, int budget);
/* These two are for the oldest request that the host has. */
void verbs_complete_send(VerbsQp *vqp, const struct ibv_wc *host);
void verbs_forget_send(VerbsQp *vqp);
/* Retires the oldest send request, which the host never saw. */
void verbs_finish_send(RdmaQp *qp, const RdmaSendWr *wr, RdmaStatus status);

/* work.c */

/* Returns the work done.  If that is less than @budget, no more is left. */
int verbs_qp_run(VerbsQp *vqp, int budget);
/* Forgets all work of a twin that is reset or destroyed. */
void verbs_qp_forget_work(VerbsQp *vqp);

/* multicast.c */

int verbs_qp_attach(RdmaQp *qp, const RdmaGid *mgid, bool attached);
/*
 * If @wr is an attach message, serves it and makes @host and @sgl carry the
 * answer.  The QP must have no send in progress.
 */
bool verbs_answer(VerbsQp *vqp, const RdmaSendWr *wr, struct ibv_send_wr *host,
                  VerbsSgl *sgl);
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
