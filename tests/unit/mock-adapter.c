/*
 * The mock adapter's device, port and memory regions.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hw/rdma/memory.h"
#include "mock-adapter.h"

#define FIRST_KEY 0x5000

typedef struct MockMr {
    struct ibv_mr ibv;
    uint64_t iova;
    unsigned access;
    uint8_t *bytes;
    /* A mapping of our own stands for pinning; NULL for private memory. */
    uint8_t *pinned;
    size_t pinned_size;
} MockMr;

MockAdapter mock;
GMutex mock_lock;
static GList *regions;
static GCond changed;
static RdmaGid blocked_peer;
static int blocked_result;

static struct ibv_device device = {
    .name = MOCK_DEVICE,
    .transport_type = IBV_TRANSPORT_IB,
};

int __wrap_dladdr(const void *address, Dl_info *info)
{
    if (address != mock_ops.poll_cq) {
        return __real_dladdr(address, info);
    }
    *info = (Dl_info) { .dli_fname = mock.library };
    return 1;
}

struct ibv_device **(ibv_get_device_list)(int *num_devices)
{
    static struct ibv_device *list[] = { &device, NULL };

    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

const char *ibv_get_device_name(struct ibv_device *dev)
{
    return dev->name;
}

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t size)
{
    *attr = (struct ibv_device_attr_ex) {
        .orig_attr = {
            .max_mr_size = UINT64_MAX, .max_qp = 256, .max_qp_wr = 1024,
            .max_sge = 8, .max_cq = 256, .max_cqe = 4096, .max_mr = 256,
            .max_pd = 256, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16,
            .atomic_cap = IBV_ATOMIC_HCA, .max_srq = 256, .max_srq_wr = 1024,
            .max_srq_sge = 8, .device_cap_flags = mock.flags,
        },
        .device_cap_flags_ex = mock.flags,
    };
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *dev)
{
    struct verbs_context *verbs = g_new(struct verbs_context, 1);

    *verbs = (struct verbs_context) {
        .query_device_ex = query_device_ex,
        .create_qp_ex = mock_create_qp_ex,
        .sz = sizeof(*verbs),
        .context = {
            .device = dev, .ops = mock_ops, .async_fd = eventfd(0, 0),
            .abi_compat = __VERBS_ABI_IS_EXTENDED,
        },
    };
    g_atomic_int_inc(&mock.open_contexts);
    return &verbs->context;
}

int ibv_close_device(struct ibv_context *context)
{
    close(context->async_fd);
    g_free(verbs_get_ctx(context));
    g_atomic_int_add(&mock.open_contexts, -1);
    return 0;
}

int (ibv_query_port)(struct ibv_context *context, uint8_t port,
                     struct _compat_ibv_port_attr *port_attr)
{
    struct ibv_port_attr *attr = (struct ibv_port_attr *)port_attr;

    attr->state = IBV_PORT_ACTIVE;
    attr->active_mtu = IBV_MTU_4096;
    attr->gid_tbl_len = MOCK_GIDS;
    attr->link_layer = IBV_LINK_LAYER_ETHERNET;
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port,
                      uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t size)
{
    *entry = (struct ibv_gid_entry) {
        .gid_type = IBV_GID_TYPE_ROCE_V2,
        .ndev_ifindex = mock.gids[index].ifindex,
    };
    memcpy(entry->gid.raw, mock.gids[index].gid.raw, sizeof(entry->gid));
    return rdma_gid_is_zero(&mock.gids[index].gid) ? ENODATA : 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return g_memdup2(&(struct ibv_pd) { context }, sizeof(struct ibv_pd));
}

/* The handle of a PD or an SRQ counts its users. */
int ibv_dealloc_pd(struct ibv_pd *pd)
{
    g_assert_cmpuint(pd->handle, ==, 0);
    g_free(pd);
    return 0;
}

static void pin(MockMr *mr, uint8_t *addr, size_t length)
{
    size_t offset = (uintptr_t)addr & RDMA_PAGE_MASK;
    size_t size = (offset + length + RDMA_PAGE_MASK) & ~(size_t)RDMA_PAGE_MASK;
    void *probe = mremap(addr - offset, 0, RDMA_PAGE_SIZE, MREMAP_MAYMOVE);

    mr->bytes = addr;
    if (probe == MAP_FAILED) {
        return;
    }
    munmap(probe, RDMA_PAGE_SIZE);
    mr->pinned = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                      0);
    mr->pinned_size = size;
    mr->bytes = mr->pinned + offset;
    for (size_t at = 0; at < size; at += RDMA_PAGE_SIZE) {
        g_assert_true(mremap(addr - offset + at, 0, RDMA_PAGE_SIZE,
                             MREMAP_MAYMOVE | MREMAP_FIXED,
                             mr->pinned + at) != MAP_FAILED);
    }
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                uint64_t iova, unsigned access)
{
    static uint32_t key = FIRST_KEY;
    MockMr *mr = g_new0(MockMr, 1);

    g_assert_cmphex(((uintptr_t)addr ^ iova) & RDMA_PAGE_MASK, ==, 0);
    g_assert_false((access & IBV_ACCESS_MW_BIND) && mock.lacks_calls);
    key++;
    mr->ibv = (struct ibv_mr) {
        .pd = pd, .addr = addr, .length = length, .lkey = key, .rkey = key,
    };
    mr->iova = iova;
    mr->access = access;
    pin(mr, addr, length);
    regions = g_list_prepend(regions, mr);
    mock.regions++;
    g_atomic_int_inc(&pd->handle);
    return &mr->ibv;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length,
                            int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr,
                 size_t length, int access)
{
    MockMr *region = (MockMr *)mr;

    g_assert_false(flags & IBV_REREG_MR_CHANGE_TRANSLATION);
    if (mock.lacks_calls) {
        errno = EOPNOTSUPP;
        return IBV_REREG_MR_ERR_CMD;
    }
    if (flags & IBV_REREG_MR_CHANGE_ACCESS) {
        /* The pages were pinned only for reading. */
        g_assert_false(access & ~region->access & IBV_ACCESS_LOCAL_WRITE);
        region->access = access;
    }
    if (flags & IBV_REREG_MR_CHANGE_PD) {
        g_atomic_int_add(&mr->pd->handle, -1);
        g_atomic_int_inc(&pd->handle);
        mr->pd = pd;
    }
    return 0;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    MockMr *region = (MockMr *)mr;

    if (mock_is_bound(mr->lkey, NULL)) {
        return mock_refuse(EINVAL);
    }
    if (region->pinned) {
        munmap(region->pinned, region->pinned_size);
    }
    regions = g_list_remove(regions, region);
    mock.regions--;
    g_atomic_int_add(&mr->pd->handle, -1);
    g_free(region);
    return 0;
}

uint8_t *mock_resolve(const struct ibv_pd *pd, uint32_t key, uint64_t addr,
                      uint32_t length, unsigned access)
{
    for (GList *link = regions; link; link = link->next) {
        const MockMr *mr = link->data;

        if (mr->ibv.lkey == key && mr->ibv.pd == pd &&
            (mr->access & access) == access &&
            rdma_range_within(addr, length, mr->iova, mr->ibv.length)) {
            return mr->bytes + (addr - mr->iova);
        }
    }
    return NULL;
}

void mock_block(const RdmaGid *peer)
{
    MOCK_LOCK_GUARD();

    blocked_peer = *peer;
}

void mock_release(int err)
{
    MOCK_LOCK_GUARD();

    blocked_peer = (RdmaGid) { };
    blocked_result = err;
    g_cond_broadcast(&changed);
    while (mock.blocked_calls) {
        g_cond_wait(&changed, &mock_lock);
    }
}

int mock_find_peer(const struct ibv_ah_attr *attr)
{
    mock.sgid_index = attr->grh.sgid_index;
    mock.policy = sched_getscheduler(0);
    g_assert_no_errno(sched_getaffinity(0, sizeof(mock.cpus), &mock.cpus));
    if (memcmp(&attr->grh.dgid, &blocked_peer, sizeof(blocked_peer))) {
        return 0;
    }
    g_atomic_int_inc(&mock.blocked_calls);
    while (!rdma_gid_is_zero(&blocked_peer)) {
        g_cond_wait(&changed, &mock_lock);
    }
    g_atomic_int_add(&mock.blocked_calls, -1);
    g_cond_broadcast(&changed);
    return blocked_result;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    int err;

    g_atomic_int_inc(&pd->handle);
    g_mutex_lock(&mock_lock);
    err = mock_find_peer(attr);
    g_mutex_unlock(&mock_lock);
    if (err) {
        g_atomic_int_add(&pd->handle, -1);
        errno = err;
        return NULL;
    }
    return g_memdup2(&(struct ibv_ah) { .pd = pd }, sizeof(struct ibv_ah));
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    g_atomic_int_add(&ah->pd->handle, -1);
    g_free(ah);
    return 0;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return 0;
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return 0;
}
