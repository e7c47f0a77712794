/*
 * What the files of the host-device transport share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_IBDEV_INTERNAL_H
#define HW_RDMA_IBDEV_INTERNAL_H

#include <infiniband/verbs.h>
#include <sys/un.h>

#include "host-addresses.h"
#include "hw/rdma/host-port.h"
#include "hw/rdma/ibdev.h"
#include "hw/rdma/mux.h"
#include "hw/rdma/trace.h"
#include "subnets.h"
#include "workers.h"

/* The host's wr_id of every send.  Those of receives count from 1. */
#define IBDEV_SEND_ID 0
/* For each QP, behind a change that a worker has. */
#define IBDEV_MAX_HELD_CHANGES 16
/* For all peers together, until their QPs' twins are ready. */
#define IBDEV_MAX_HELD_MADS 256
/* In send_ops_flags.  An older libibverbs has no name for the second. */
#define IBDEV_OP_ATOMIC_WRITE IBV_QP_EX_WITH_ATOMIC_WRITE
#define IBDEV_OP_FLUSH (1 << 11)

/* An address handle, counted by g_rc_box. */
typedef struct IbdevAh IbdevAh;
typedef struct IbdevAnswer IbdevAnswer;
typedef struct IbdevChange IbdevChange;
typedef struct IbdevGroup IbdevGroup;
typedef struct IbdevWindow IbdevWindow;

typedef struct IbdevProvider {
    const char *name;
    /* Its ibv_poll_cq() copies small payloads to the addresses of a request. */
    bool scatters;
    /* The types of window that a guest may have, if the device has them. */
    bool windows_1;
    bool windows_2;
} IbdevProvider;

/* Those of RdmaLimits that the host device has shown. */
typedef struct IbdevAbilities {
    bool uc;
    bool windows_1;
    bool windows_2;
    bool atomic_write;
    bool flush;
    bool srq_resize;
} IbdevAbilities;

/* Counted by g_rc_box: it lingers while a request may write to it. */
typedef struct IbdevRegion {
    Ibdev *ibdev;
    uint8_t *mapping;
    size_t size;
    bool scattered_to;      /* the provider may write to the mapping */
    struct ibv_mr *local;   /* NULL once the guest has destroyed it */
    struct ibv_mr *remote;  /* NULL if neither peers nor windows need it */
} IbdevRegion;

typedef struct IbdevSgl {
    int count;
    uint64_t length;
    GSList *regions;        /* those that it may write; a reference to each */
    struct ibv_sge sge[RDMA_MAX_SGE + 1];
} IbdevSgl;

/* These two are counted by g_rc_box: a worker's job may outlast the guest's. */
typedef struct IbdevPd {
    Ibdev *ibdev;
    struct ibv_pd *host;
    GTree *paths;           /* of IbdevAh; NULL once the guest's PD has gone */
    GQueue paths_by_age;
} IbdevPd;

typedef struct IbdevSrq {
    RdmaSrq *guest;         /* NULL once that has gone */
    IbdevPd *pd;
    struct ibv_srq *host;
    uint32_t depth;         /* the largest that the guest's has had */
    GHashTable *recvs;      /* what the host has, by its wr_id */
} IbdevSrq;

/* What is kept of a send request while the host has it. */
typedef struct IbdevSend {
    uint64_t wr_id;
    IbdevAh *ah;
    GSList *regions;
    uint32_t bounce_end;
    uint32_t length;
    uint8_t opcode;
    bool signaled;
} IbdevSend;

typedef struct IbdevQp {
    Ibdev *ibdev;
    RdmaQp *guest;          /* NULL if that has gone, and @change has not */
    GQueue *queue;          /* Ibdev.runnable, Ibdev.suspended or NULL */
    GList link;
    GList refused_link;     /* its data is NULL unless in Ibdev.refused */

    /* The rest is unused for QP 1, which has no twin. */
    struct ibv_qp *host;
    IbdevPd *pd;
    IbdevSrq *srq;
    RdmaQpState host_state;
    /* The change that the workers have, and those that wait for it. */
    IbdevChange *change;
    GQueue held;
    RdmaGid peer;           /* its key in Ibdev.connecting */
    /*
     * The host reports every request, also those that the guest does not
     * signal.  Only a CQ for each QP can be sized to hold them all.
     */
    struct ibv_cq *cq;
    bool armed;
    /* The oldest requests of the guest's send queue, as a ring. */
    IbdevSend *sends;
    uint32_t first_send;
    uint32_t send_count;
    IbdevWindow *window;    /* what the oldest of them changes, or NULL */
    /* Their inline data, as a ring of bytes; NULL until there is some. */
    struct ibv_mr *bounce;
    uint32_t bounce_head;
    uint32_t bounce_tail;
    GHashTable *recvs;      /* what the host has, by its wr_id */
    /* The host may still complete receives of the SRQ. */
    bool uses_srq;
    /* NULL until the QP sends an attach message. */
    IbdevAnswer *answer;
    uint32_t answers_due;
} IbdevQp;

typedef void IbdevMadHandler(Ibdev *ibdev, const RdmaMuxMessage *msg);

typedef struct IbdevMux {
    struct sockaddr_un address;     /* its path is empty if there is none */
    IbdevMadHandler *receive;
    RdmaTimer timer;                /* for the next try to connect */
    RdmaWatch watch;
    RdmaMuxStream *stream;          /* NULL while there is no daemon */
    bool blocked;
    int connect_errno;              /* of the latest try */
} IbdevMux;

struct Ibdev {
    RdmaDevice *dev;
    RdmaBackend backend;
    RdmaPoller poller;
    RdmaWatch cq_watch;
    RdmaWatch async_watch;
    bool running;

    RdmaHostPort port;
    /* What the port last reported.  These two are atomic. */
    bool port_up;
    uint32_t port_mtu;      /* RdmaMtu */
    bool nic_unplugged;     /* atomic */
    void (*port_changed)(void *opaque);
    void *opaque;
    struct ibv_device_attr_ex caps;
    IbdevAbilities can;
    struct ibv_comp_channel *channel;
    const IbdevProvider *provider;
    /* Ends receives that must go no further.  No QP is in its PD. */
    struct ibv_mr *sink;
    struct ibv_pd *sink_pd;
    uint64_t last_recv_id;
    /* Regions that the guest has destroyed, and that requests still name. */
    uint32_t lingering_regions;
    uint64_t lingering_bytes;
    uint64_t uncounted_mappings;
    GHashTable *windows;    /* the open ones, by the top of their remote keys */
    GQueue runnable;        /* of IbdevQp, as are the next three */
    GQueue suspended;
    GQueue refused;         /* those that found no worker free, oldest first */
    GTree *connecting;      /* those whose peer the host has yet to resolve */
    IbdevWorkers workers;
    unsigned ah_jobs;
    GQueue groups;          /* of IbdevGroup */
    IbdevSubnets subnets;
    IbdevAddresses *addresses;  /* NULL if the operator must add them */

    RdmaQp *gsi;
    GQueue held_mads;       /* of RdmaMuxMessage */
    IbdevMux mux;
};

static inline Ibdev *ibdev_of(const RdmaObject *obj)
{
    return obj->dev->transport;
}

static inline struct ibv_pd *ibdev_host_pd(const RdmaPd *pd)
{
    return ((IbdevPd *)pd->obj.transport)->host;
}

/* While the VM is stopped, @watch reports only a hang-up, and that once. */
static inline void ibdev_watch_while_running(Ibdev *ibdev, RdmaWatch *watch,
                                             uint32_t events)
{
    if (watch->fd >= 0) {
        rdma_watch_set_events(&ibdev->poller, watch,
                              ibdev->running ? events : EPOLLONESHOT);
    }
}

/* warn.c */

/* Tells the operator that the host refused to @action; returns -@err. */
int ibdev_refused(const Ibdev *ibdev, const char *action, int err);
void ibdev_warn_missing_gid(const Ibdev *ibdev, const RdmaGid *gid);
/* Warns if the operator has not given @gid to the guest. */
bool ibdev_may_use(const Ibdev *ibdev, const RdmaGid *gid);

/* schedule.c */

void ibdev_schedule(RdmaQp *qp);
void ibdev_unschedule(IbdevQp *twin);
/* It runs again when any worker's job is over, to see if that helped. */
void ibdev_suspend(IbdevQp *twin);
/* A QP that found no worker free resumes ahead of those that had one. */
void ibdev_set_refused(IbdevQp *twin, bool refused);
void ibdev_resume_all(Ibdev *ibdev);

/* events.c */

/* Sets errno if it fails. */
bool ibdev_backend_init(Ibdev *ibdev);

/* port.c */

void ibdev_refresh_port(Ibdev *ibdev);
bool ibdev_nic_is_down(const Ibdev *ibdev);

/* provider.c */

const IbdevProvider *ibdev_provider_find(const RdmaHostPort *port,
                                         GError **error);

/* limits.c */

/* Fills in @caps and @can.  Sets errno if it fails. */
bool ibdev_probe(Ibdev *ibdev);
/* Those of the RDMA_ACCESS bits that the host knows. */
unsigned ibdev_host_access(const Ibdev *ibdev, uint32_t access);

/* buffer.c */

/* Sets errno if it fails. */
struct ibv_mr *ibdev_buffer_new(struct ibv_pd *pd, size_t size);
void ibdev_buffer_free(struct ibv_mr *buffer);

/* mapping.c */

/* NULL, with a warning, if it fails. */
uint8_t *ibdev_mapping_new(const RdmaMr *mr, size_t size);
/* Puts empty pages in place of the guest's, so the addresses stay ours. */
void ibdev_mapping_blank(uint8_t *base, size_t size, int protection);

/* mr.c */

int ibdev_mr_create(RdmaMr *mr);
void ibdev_mr_destroy(RdmaMr *mr);
void ibdev_mr_inherit(RdmaMr *heir, RdmaMr *old);
void ibdev_region_put(void *region);

/* window.c */

int ibdev_window_create(RdmaMr *mr);
/* The window grants nothing from now on, and cannot be bound again. */
void ibdev_window_close(IbdevWindow *window);
/* All of @pd, or unless @qpn is 0, those that are bound to that QP. */
void ibdev_windows_close(const IbdevPd *pd, uint32_t qpn);
/*
 * Applies a bind or an invalidation for an idle QP.  If the host has to follow,
 * it sets twin->window and fills in @host.
 */
RdmaStatus ibdev_window_begin(IbdevQp *twin, const RdmaSendWr *wr,
                              struct ibv_send_wr *host);
/* The host has given back the QP's oldest request, whatever that was. */
void ibdev_window_end(IbdevQp *twin, bool done);
/* By a peer. */
void ibdev_window_invalidated(Ibdev *ibdev, uint32_t rkey);

/* sgl.c */

/* If an entry lacks @access, it returns false with those before it. */
bool ibdev_sgl_translate(const RdmaPd *pd, const RdmaSgl *sgl, uint32_t access,
                         IbdevSgl *host);
/* Whether the provider may have copied to a region that was gone. */
bool ibdev_regions_lost(const GSList *regions);
void ibdev_regions_release(GSList *regions);

/* path.c */

/* Fails, with a warning, unless @sgid is the guest's and the port has it. */
bool ibdev_path(const Ibdev *ibdev, const RdmaGid *sgid, const RdmaAv *av,
                struct ibv_ah_attr *attr);
/* For messages that never leave the port; NULL if the host refuses. */
struct ibv_ah *ibdev_path_to_self(const RdmaPd *pd);
int ibdev_pd_create(RdmaPd *pd);
void ibdev_pd_destroy(IbdevPd *twin);
void ibdev_pd_put(IbdevPd *twin);
/*
 * Sets *@ah, which is valid until the next call.  Else it returns -EINPROGRESS
 * until a worker is done, -EAGAIN until one is free, -EHOSTUNREACH if the host
 * found no such peer, or another error if the request is to fail.
 */
int ibdev_ah_find(const RdmaPd *pd, const RdmaAv *av, IbdevAh **ah);
void ibdev_ah_put(IbdevAh *ah);
struct ibv_ah *ibdev_ah_host(const IbdevAh *ah);

/* qp.c */

int ibdev_qp_create(RdmaQp *qp);
void ibdev_qp_free(IbdevQp *twin);
int ibdev_srq_create(RdmaSrq *srq);
void ibdev_srq_destroy(IbdevSrq *twin);
int ibdev_srq_modify(RdmaSrq *srq, uint32_t limit);
int ibdev_srq_resize(RdmaSrq *srq, uint32_t depth);

/* modify.c */

int ibdev_qp_modify(RdmaQp *qp, const RdmaQpAttr *attr, uint32_t mask);
void ibdev_qp_changed(RdmaQp *qp, uint32_t mask);
void ibdev_qp_destroy(IbdevQp *twin);
GTree *ibdev_connecting_new(void);
/* Whether the guest believes a QP connected to @peer, whose twin is not. */
bool ibdev_is_connecting(const Ibdev *ibdev, const RdmaGid *peer);

/* recv.c */

GHashTable *ibdev_recvs_new(void);
void ibdev_post_recv(RdmaQp *qp);
void ibdev_post_srq(RdmaSrq *srq);
void ibdev_complete_recv(IbdevQp *twin, const struct ibv_wc *host);
void ibdev_forget_recv(IbdevQp *twin, uint64_t host_id);

/* send.c */

/* Returns the work done. */
int ibdev_post_sends(IbdevQp *twin, int budget);
/* These two are for the oldest request that the host has. */
void ibdev_complete_send(IbdevQp *twin, const struct ibv_wc *host);
void ibdev_forget_send(IbdevQp *twin);
/* Retires the oldest send request, which the host never saw. */
void ibdev_finish_send(RdmaQp *qp, const RdmaSendWr *wr, RdmaStatus status);

/* send-ex.c */

/* ibv_create_qp(), for a QP that is to have these IBDEV_OP_* too. */
struct ibv_qp *ibdev_host_qp_new(struct ibv_pd *pd,
                                 struct ibv_qp_init_attr *attr,
                                 uint64_t send_ops);
/* A provider may make such a QP, and yet lack the calls. */
bool ibdev_host_qp_has(struct ibv_qp *qp, uint64_t send_ops);
/* Posts an atomic write or a flush.  Returns 0 or an errno. */
int ibdev_post_extended(struct ibv_qp *qp, const RdmaSendWr *wr);

/* work.c */

/* Returns the work done.  If that is less than @budget, no more is left. */
int ibdev_qp_run(IbdevQp *twin, int budget);
void ibdev_qp_query(RdmaQp *qp, RdmaQpAttr *attr);
/* After a failed completion: the guest's QP takes its twin's state. */
void ibdev_qp_follow(IbdevQp *twin);
/* Forgets all work of a twin that is reset or destroyed. */
void ibdev_qp_forget_work(IbdevQp *twin);

/* multicast.c */

int ibdev_qp_attach(RdmaQp *qp, const RdmaGid *mgid, bool attached);
/*
 * If @wr is an attach message, serves it and makes @host and @sgl carry the
 * answer.  The QP must have no send in progress.
 */
bool ibdev_answer(IbdevQp *twin, const RdmaSendWr *wr,
                  struct ibv_send_wr *host, IbdevSgl *sgl);
void ibdev_answer_free(IbdevAnswer *answer);

/* gsi.c */

/* Like ibdev_qp_run(). */
int ibdev_gsi_run(RdmaQp *qp, int budget);
void ibdev_gsi_receive(Ibdev *ibdev, const RdmaMuxMessage *msg);

/* mux-client.c */

bool ibdev_mux_init(Ibdev *ibdev, const char *path, GError **error);
void ibdev_mux_start(Ibdev *ibdev, IbdevMadHandler *receive);
void ibdev_mux_close(Ibdev *ibdev);
/* Returns false if the message is lost. */
bool ibdev_mux_send(Ibdev *ibdev, const RdmaMuxMessage *msg);
/* Claims or releases a GID. */
void ibdev_mux_announce(Ibdev *ibdev, RdmaMuxType type, const RdmaGid *gid);
void ibdev_mux_watch(Ibdev *ibdev);

#endif
