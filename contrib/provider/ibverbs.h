/*
 * The interface that libibverbs keeps for its providers.
 *
 * It has no installed header, and changes with the library's releases, not
 * always with its symbol version.  So these are our own declarations of what
 * we use, and ibverbs_bind() finds the form that the loaded library has.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef PROVIDER_IBVERBS_H
#define PROVIDER_IBVERBS_H

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <stdbool.h>
#include <sys/types.h>

/* The library's part of a command or response, before the driver's. */
#define HEAD(size) _Alignas(8) uint8_t head[size]
#define COMMAND_HEAD(name) \
    HEAD(sizeof(struct ib_uverbs_cmd_hdr) + sizeof(struct ib_uverbs_##name))
#define RESPONSE_HEAD(name) HEAD(sizeof(struct ib_uverbs_##name##_resp))

/* More than any release keeps in front of a context, or behind a QP. */
#define IBVERBS_CONTEXT_ROOM 1024
#define IBVERBS_QP_SLOTS 16

typedef void IbverbsOp(void);

typedef struct IbverbsQp {
    union {
        struct ibv_qp ibv;
        struct ibv_qp_ex ex;
        struct {
            uint8_t common[offsetof(struct ibv_qp_ex, wr_abort) +
                           sizeof(IbverbsOp *)];
            /* The functions of later releases, and then the library's flags. */
            union {
                IbverbsOp *op;
                uint32_t flags;
            } later[IBVERBS_QP_SLOTS];
        };
    };
} IbverbsQp;

typedef struct IbverbsMr {
    struct ibv_mr ibv;
    int type;
    int access;
} IbverbsMr;

enum {
    IBVERBS_MATCH_PCI = 1,
    IBVERBS_MATCH_DRIVER = 3,
};

typedef struct IbverbsMatch {
    void *data;
    uint64_t driver;
    uint16_t vendor;
    uint16_t device;
    uint8_t kind;
} IbverbsMatch;

/* Its first members. */
typedef struct IbverbsCandidate {
    void *links[3];
    const IbverbsMatch *match;
    unsigned flags;
    char uverbs_name[IBV_SYSFS_NAME_MAX];
    dev_t number;
    char name[IBV_SYSFS_NAME_MAX];
    char path[IBV_SYSFS_PATH_MAX];
} IbverbsCandidate;

typedef struct IbverbsDevice {
    struct ibv_device ibv;
    const void *driver;
    int references;
    void *room[32];
} IbverbsDevice;

typedef struct IbverbsDriver {
    const char *name;
    uint32_t oldest_abi;
    uint32_t newest_abi;
    const IbverbsMatch *matches;
    void *static_providers;
    bool (*accepts)(IbverbsCandidate *candidate);
    /* Returns ibverbs_context_head(). */
    void *(*open)(struct ibv_device *device, int fd, void *data);
    IbverbsOp *import;
    IbverbsDevice *(*new_device)(IbverbsCandidate *candidate);
    void (*free_device)(IbverbsDevice *device);
} IbverbsDriver;

/* The operations that we have, under the library's names and in its order. */
typedef struct IbverbsOps {
    struct ibv_mw *(*alloc_mw)(struct ibv_pd *, enum ibv_mw_type);
    struct ibv_pd *(*alloc_pd)(struct ibv_context *);
    int (*attach_mcast)(struct ibv_qp *, const union ibv_gid *, uint16_t);
    int (*bind_mw)(struct ibv_qp *, struct ibv_mw *, struct ibv_mw_bind *);
    struct ibv_ah *(*create_ah)(struct ibv_pd *, struct ibv_ah_attr *);
    struct ibv_cq *(*create_cq)(struct ibv_context *, int,
                                struct ibv_comp_channel *, int);
    struct ibv_cq_ex *(*create_cq_ex)(struct ibv_context *,
                                      struct ibv_cq_init_attr_ex *);
    struct ibv_qp *(*create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);
    struct ibv_qp *(*create_qp_ex)(struct ibv_context *,
                                   struct ibv_qp_init_attr_ex *);
    struct ibv_srq *(*create_srq)(struct ibv_pd *, struct ibv_srq_init_attr *);
    int (*dealloc_mw)(struct ibv_mw *);
    int (*dealloc_pd)(struct ibv_pd *);
    int (*dereg_mr)(IbverbsMr *);
    int (*destroy_ah)(struct ibv_ah *);
    int (*destroy_cq)(struct ibv_cq *);
    int (*destroy_qp)(struct ibv_qp *);
    int (*destroy_srq)(struct ibv_srq *);
    int (*detach_mcast)(struct ibv_qp *, const union ibv_gid *, uint16_t);
    void (*free_context)(struct ibv_context *);
    int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
    int (*modify_srq)(struct ibv_srq *, struct ibv_srq_attr *, int);
    int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
    int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *,
                     struct ibv_recv_wr **);
    int (*post_send)(struct ibv_qp *, struct ibv_send_wr *,
                     struct ibv_send_wr **);
    int (*post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *,
                         struct ibv_recv_wr **);
    int (*query_device_ex)(struct ibv_context *,
                           const struct ibv_query_device_ex_input *,
                           struct ibv_device_attr_ex *, size_t);
    int (*query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *);
    int (*query_qp)(struct ibv_qp *, struct ibv_qp_attr *, int,
                    struct ibv_qp_init_attr *);
    int (*query_rt_values)(struct ibv_context *, struct ibv_values_ex *);
    int (*query_srq)(struct ibv_srq *, struct ibv_srq_attr *);
    struct ibv_mr *(*reg_mr)(struct ibv_pd *, void *, size_t, uint64_t, int);
    int (*req_notify_cq)(struct ibv_cq *, int);
    int (*rereg_mr)(IbverbsMr *, int, struct ibv_pd *, void *, size_t, int);
    int (*resize_cq)(struct ibv_cq *, int);
} IbverbsOps;

/* The library's ibv_cmd_*().  Each pair is a command or a response. */
typedef struct IbverbsCommands {
    int (*query_device_any)(struct ibv_context *,
                            const struct ibv_query_device_ex_input *,
                            struct ibv_device_attr_ex *, size_t,
                            struct ib_uverbs_ex_query_device_resp *, size_t *);
    int (*query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *,
                      void *, size_t);
    int (*alloc_pd)(struct ibv_context *, struct ibv_pd *, void *, size_t,
                    void *, size_t);
    int (*dealloc_pd)(struct ibv_pd *);
    int (*reg_mr)(struct ibv_pd *, void *, size_t, uint64_t, int, IbverbsMr *,
                  void *, size_t, void *, size_t);
    int (*dereg_mr)(IbverbsMr *);
    int (*create_cq)(struct ibv_context *, int, struct ibv_comp_channel *, int,
                     struct ibv_cq *, void *, size_t, void *, size_t);
    int (*destroy_cq)(struct ibv_cq *);
    int (*create_srq)(struct ibv_pd *, struct ibv_srq *,
                      struct ibv_srq_init_attr *, void *, size_t, void *,
                      size_t);
    int (*modify_srq)(struct ibv_srq *, struct ibv_srq_attr *, int, void *,
                      size_t);
    int (*query_srq)(struct ibv_srq *, struct ibv_srq_attr *, void *, size_t);
    int (*destroy_srq)(struct ibv_srq *);
    int (*create_qp)(struct ibv_pd *, struct ibv_qp *,
                     struct ibv_qp_init_attr *, void *, size_t, void *, size_t);
    int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int, void *,
                     size_t);
    int (*query_qp)(struct ibv_qp *, struct ibv_qp_attr *, int,
                    struct ibv_qp_init_attr *, void *, size_t);
    int (*destroy_qp)(struct ibv_qp *);
} IbverbsCommands;

extern IbverbsCommands ibverbs;

/* Registers @driver, unless the loaded library is of no form that we know. */
bool ibverbs_bind(const IbverbsDriver *driver, const IbverbsOps *ops);

/*
 * Makes @size zeroed bytes: IBVERBS_CONTEXT_ROOM, a context, and the rest.  It
 * takes @fd, even if it fails.
 */
struct ibv_context *ibverbs_context_new(struct ibv_device *device, int fd,
                                        size_t size);
/* Asks the kernel for it. */
int ibverbs_context_open(struct ibv_context *context);
void ibverbs_context_free(struct ibv_context *context);
void *ibverbs_context_head(struct ibv_context *context);

/* Makes ibv_qp_to_qp_ex() accept @qp, with those of these that fit. */
void ibverbs_qp_extend(IbverbsQp *qp, IbverbsOp *atomic_write,
                       IbverbsOp *flush);
/* Whether the library's programs can call those two. */
bool ibverbs_has_atomic_write(void);
bool ibverbs_has_flush(void);

#endif
