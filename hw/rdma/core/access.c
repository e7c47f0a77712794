/*
 * Copies to and from memory regions and scatter lists.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "mr.h"
#include "object.h"

static bool grants(const RdmaMr *mr, uint32_t access)
{
    return mr && mr->valid && (mr->access & access) == access;
}

static const RdmaMr *if_within(const RdmaMr *mr, uint64_t addr, uint64_t len)
{
    return mr && rdma_range_within(addr, len, mr->start, mr->length) ? mr
                                                                     : NULL;
}

const RdmaMr *rdma_mr_resolve(const RdmaPd *pd, uint32_t key, uint64_t addr,
                              uint64_t len, uint32_t access)
{
    const RdmaMr *mr = rdma_mr_find(pd, key);

    return grants(mr, access) && key == mr->lkey && !mr->region ?
           if_within(mr, addr, len) : NULL;
}

const RdmaMr *rdma_remote_find(const RdmaQp *qp, uint32_t key, uint32_t access)
{
    const RdmaMr *mr = rdma_mr_find(qp->init.pd, key);

    return grants(mr, access) && key == mr->rkey && rdma_mr_serves(mr, qp) ?
           mr : NULL;
}

const RdmaMr *rdma_remote_resolve(const RdmaQp *qp, uint32_t key, uint64_t addr,
                                  uint64_t len, uint32_t access)
{
    return if_within(rdma_remote_find(qp, key, access), addr, len);
}

/* How far @addr is from the start of the first page. */
static uint64_t place_of(const RdmaMr *mr, uint64_t addr)
{
    return addr - mr->start + mr->offset;
}

uint64_t rdma_mr_guest_addr(const RdmaMr *mr, uint64_t addr)
{
    uint64_t place = place_of(mr, addr);

    if (mr->type == RDMA_MR_DMA) {
        return addr;
    }
    return mr->pages.addr[place >> RDMA_PAGE_SHIFT] + (place & RDMA_PAGE_MASK);
}

/* How many of the @len bytes at @addr are adjacent in guest memory. */
static size_t adjacent_bytes(const RdmaMr *mr, uint64_t addr, size_t len)
{
    uint64_t place = place_of(mr, addr);
    size_t run = RDMA_PAGE_SIZE - (place & RDMA_PAGE_MASK);

    if (mr->type == RDMA_MR_DMA) {
        return len;
    }
    for (const uint64_t *page = &mr->pages.addr[place >> RDMA_PAGE_SHIFT];
         run < len && page[1] == page[0] + RDMA_PAGE_SIZE; page++) {
        run += RDMA_PAGE_SIZE;
    }
    return MIN(run, len);
}

/* Copies to @to_host or, if that is NULL, from @from_host. */
static bool mr_copy(const RdmaMr *mr, uint64_t addr, uint8_t *to_host,
                    const uint8_t *from_host, size_t len)
{
    const RdmaMemory *mem = &mr->obj.dev->memory;

    for (size_t done = 0, part; done < len; done += part, addr += part) {
        uint64_t guest = rdma_mr_guest_addr(mr, addr);

        part = adjacent_bytes(mr, addr, len - done);
        if (to_host ? !rdma_memory_read(mem, guest, to_host + done, part)
                    : !rdma_memory_write(mem, guest, from_host + done, part)) {
            return false;
        }
        if (G_UNLIKELY(mem->needs_rewrite) && !to_host) {
            rdma_rewrite_note(mr, guest, part);
        }
    }
    return true;
}

bool rdma_mr_read(const RdmaMr *mr, uint64_t addr, void *buf, size_t len)
{
    return mr_copy(mr, addr, buf, NULL, len);
}

bool rdma_mr_write(const RdmaMr *mr, uint64_t addr, const void *buf,
                   size_t len)
{
    return mr_copy(mr, addr, NULL, buf, len);
}

bool rdma_mr_spans(const RdmaMr *mr, uint64_t addr, uint32_t len,
                   RoceLoan *loan)
{
    loan->length = len;
    for (loan->count = 0; len; loan->count++) {
        RdmaSpan *span = &loan->spans[loan->count];

        if (loan->count == ROCE_MAX_SPANS ||
            !rdma_memory_span(&mr->obj.dev->memory,
                              rdma_mr_guest_addr(mr, addr),
                              adjacent_bytes(mr, addr, len), span)) {
            return false;
        }
        addr += span->len;
        len -= span->len;
    }
    return true;
}

static const RdmaMr *sge_resolve(const RdmaPd *pd, const RdmaSge *sge,
                                 uint32_t access)
{
    return rdma_mr_resolve(pd, sge->lkey, sge->addr, sge->length, access);
}

RdmaStatus rdma_sgl_check(const RdmaPd *pd, const RdmaSgl *sgl,
                          uint32_t access)
{
    for (uint32_t i = 0; i < sgl->count; i++) {
        if (sgl->sge[i].length && !sge_resolve(pd, &sgl->sge[i], access)) {
            return RDMA_WC_LOC_PROT_ERR;
        }
    }
    return RDMA_WC_SUCCESS;
}

const RdmaMr *rdma_sgl_locate(const RdmaPd *pd, const RdmaSgl *sgl,
                              uint64_t offset, uint32_t len, uint64_t *addr)
{
    for (const RdmaSge *sge = sgl->sge; sge < sgl->sge + sgl->count; sge++) {
        if (offset < sge->length) {
            *addr = sge->addr + offset;
            return len <= sge->length - offset ? sge_resolve(pd, sge, 0) : NULL;
        }
        offset -= sge->length;
    }
    return NULL;
}

static RdmaStatus sgl_copy(const RdmaPd *pd, const RdmaSgl *sgl,
                           uint64_t offset, uint8_t *to_host,
                           const uint8_t *from_host, size_t len)
{
    uint32_t access = to_host ? 0 : RDMA_ACCESS_LOCAL_WRITE;
    size_t done = 0;

    if (!rdma_range_within(offset, len, 0, sgl->length)) {
        return RDMA_WC_LOC_LEN_ERR;
    }
    for (const RdmaSge *sge = sgl->sge; done < len; sge++) {
        const RdmaMr *mr;
        size_t part;

        if (offset >= sge->length) {
            offset -= sge->length;
            continue;
        }
        part = MIN(len - done, sge->length - offset);
        mr = sge_resolve(pd, sge, access);
        if (!mr ||
            !mr_copy(mr, sge->addr + offset, to_host ? to_host + done : NULL,
                     to_host ? NULL : from_host + done, part)) {
            return RDMA_WC_LOC_PROT_ERR;
        }
        done += part;
        offset = 0;
    }
    return RDMA_WC_SUCCESS;
}

RdmaStatus rdma_sgl_read(const RdmaPd *pd, const RdmaSgl *sgl, uint64_t offset,
                         void *buf, size_t len)
{
    return sgl_copy(pd, sgl, offset, buf, NULL, len);
}

RdmaStatus rdma_sgl_write(const RdmaPd *pd, const RdmaSgl *sgl,
                          uint64_t offset, const void *buf, size_t len)
{
    return sgl_copy(pd, sgl, offset, NULL, buf, len);
}

RdmaStatus rdma_payload_read(const RdmaPd *pd, const RdmaSendWr *wr,
                             uint64_t offset, void *buf, size_t len)
{
    if (!wr->inline_data) {
        return rdma_sgl_read(pd, &wr->sgl, offset, buf, len);
    }
    if (!rdma_range_within(offset, len, 0, wr->sgl.length)) {
        return RDMA_WC_LOC_LEN_ERR;
    }
    memcpy(buf, wr->inline_data + offset, len);
    return RDMA_WC_SUCCESS;
}
