/*
 * The two forms of a membership request: a subnet administration MAD on QP 1,
 * and the attach message of a user program.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/trace.h"
#include "group.h"

#define MAD_BASE_VERSION 1
#define SA_CLASS 0x03
#define SA_CLASS_VERSION 2
#define SA_MC_MEMBER_RECORD 0x0038

typedef struct SaMad {
    uint8_t base_version;
    uint8_t class;
    uint8_t class_version;
    uint8_t method;
    uint8_t status[2];
    uint8_t class_specific[2];
    uint8_t transaction[8];
    uint8_t attribute[2];
    uint8_t reserved0[2];
    uint8_t modifier[4];
    uint8_t rmpp[12];
    uint8_t sm_key[8];
    uint8_t record_words[2];
    uint8_t reserved1[2];
    uint8_t mask[8];
    RdmaMcMemberRecord record;
} SaMad;

bool rdma_membership_may_answer(const RdmaQp *qp, const RdmaSendWr *wr)
{
    if (qp->init.type == RDMA_QP_GSI) {
        return wr->ud.qpn == RDMA_QPN_GSI && wr->sgl.length == RDMA_MAD_SIZE;
    }
    return wr->ud.qpn == RDMA_ATTACH_QPN && wr->sgl.length <= RDMA_MAD_SIZE &&
           rdma_port_has_gid(&qp->obj.dev->port, &wr->ud.av.dgid);
}

static uint16_t serve(RdmaDevice *dev, uint8_t method, uint64_t mask,
                      RdmaMcMemberRecord *wire, RdmaQp *qp)
{
    RdmaMcRecord record;
    uint16_t status;

    rdma_mcmember_decode(wire, &record);
    switch (method) {
    case RDMA_SA_GET:
        status = rdma_group_get(dev, mask, &record);
        break;
    case RDMA_SA_SET:
        status = rdma_group_join(dev, mask, &record, qp);
        break;
    case RDMA_SA_DELETE:
        status = rdma_group_leave(dev, mask, &record, qp);
        break;
    default:
        return RDMA_SA_BAD_METHOD;
    }
    if (status == RDMA_SA_OK) {
        rdma_mcmember_encode(&record, wire);
    }
    return status;
}

static void conclude(uint8_t *method, uint8_t *status_field, uint16_t status)
{
    rdma_trace_command("MCMemberRecord", status);
    *method = (*method == RDMA_SA_SET ? RDMA_SA_GET : *method) |
              RDMA_SA_RESPONSE;
    rdma_put_be16(status_field, status);
}

static bool answer_mad(RdmaDevice *dev, SaMad *mad)
{
    uint16_t status = RDMA_SA_BAD_VERSION;

    if (mad->class != SA_CLASS || (mad->method & RDMA_SA_RESPONSE) ||
        rdma_get_be16(mad->attribute) != SA_MC_MEMBER_RECORD) {
        return false;
    }
    if (mad->base_version == MAD_BASE_VERSION &&
        mad->class_version == SA_CLASS_VERSION) {
        status = serve(dev, mad->method, rdma_get_be64(mad->mask), &mad->record,
                       NULL);
    }
    /*
     * The RMPP header stays.  Linux cannot match a response on this device,
     * and hands a program an unmatched one only if it is an RMPP segment.
     */
    conclude(&mad->method, mad->status, status);
    memset(mad->sm_key, 0, sizeof(mad->sm_key));
    rdma_put_be16(mad->record_words, sizeof(mad->record) / 8);
    return true;
}

static uint16_t serve_attach(RdmaQp *sender, RdmaAttachMessage *message,
                             size_t len)
{
    RdmaDevice *dev = sender->obj.dev;
    RdmaQp *qp;

    if (message->version != RDMA_ATTACH_VERSION) {
        return RDMA_SA_BAD_VERSION;
    }
    if (len != sizeof(*message)) {
        return RDMA_SA_INVALID;
    }
    qp = rdma_qp_find(dev, rdma_get_be32(message->qpn));
    if (message->method != RDMA_SA_GET &&
        (!qp || qp->obj.context != sender->obj.context)) {
        return RDMA_SA_INVALID;
    }
    return serve(dev, message->method, rdma_get_be32(message->mask),
                 &message->record, qp);
}

bool rdma_membership_answer(RdmaQp *qp, uint8_t *message, size_t len)
{
    RdmaAttachMessage *attach = (RdmaAttachMessage *)message;

    if (qp->init.type == RDMA_QP_GSI) {
        return answer_mad(qp->obj.dev, (SaMad *)message);
    }
    /* Every version starts with the magic, version, method and status. */
    if (len < offsetof(RdmaAttachMessage, qpn) ||
        rdma_get_be32(attach->magic) != RDMA_ATTACH_MAGIC) {
        return false;
    }
    conclude(&attach->method, attach->status, serve_attach(qp, attach, len));
    return true;
}
