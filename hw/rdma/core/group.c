/*
 * The multicast group table: groups, their members and their attached QPs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "group.h"

#define JOIN_ANY 0xf
#define JOIN_HOLDS_GROUP (RDMA_JOIN_FULL | RDMA_JOIN_SEND_ONLY_FULL)
#define JOIN_RECEIVES (RDMA_JOIN_FULL | RDMA_JOIN_NON_MEMBER)

static gint compare_gids(gconstpointer a, gconstpointer b)
{
    return memcmp(a, b, sizeof(RdmaGid));
}

void rdma_groups_init(RdmaDevice *dev)
{
    dev->groups = g_tree_new(compare_gids);
}

RdmaGroup *rdma_group_find(const RdmaDevice *dev, const RdmaGid *mgid)
{
    return g_tree_lookup(dev->groups, mgid);
}

RdmaGroup *rdma_group_next(const RdmaDevice *dev, const RdmaGroup *group)
{
    GTreeNode *node = group ? g_tree_upper_bound(dev->groups,
                                                 &group->record.mgid)
                            : g_tree_node_first(dev->groups);

    return node ? g_tree_node_value(node) : NULL;
}

static uint8_t joint_state(const RdmaGroup *group)
{
    uint8_t state = 0;

    for (unsigned i = 0; i < group->members->len; i++) {
        state |= rdma_group_member(group, i)->join_state;
    }
    return state;
}

bool rdma_group_is_listening(const RdmaGroup *group)
{
    return joint_state(group) & JOIN_RECEIVES;
}

/* A QP is one member, whichever port GID it joined with. */
static RdmaMember *find_member(const RdmaGroup *group, const RdmaGid *port_gid,
                               const RdmaQp *qp)
{
    for (unsigned i = 0; group && i < group->members->len; i++) {
        RdmaMember *member = rdma_group_member(group, i);

        if (member->qp == qp &&
            (qp || rdma_gid_equal(&member->port_gid, port_gid))) {
            return member;
        }
    }
    return NULL;
}

static bool has_room(const RdmaDevice *dev, const RdmaGroup *group, bool for_qp)
{
    unsigned count = 0;

    if (!group) {
        return g_tree_nnodes(dev->groups) < RDMA_MAX_GROUPS;
    }
    for (unsigned i = 0; i < group->members->len; i++) {
        count += (rdma_group_member(group, i)->qp != NULL) == for_qp;
    }
    return count < RDMA_MAX_GROUP_QPS;
}

static void tell_transport(RdmaDevice *dev, const RdmaGroup *group,
                           bool was_listening)
{
    if (dev->transport_ops->listen &&
        rdma_group_is_listening(group) != was_listening) {
        dev->transport_ops->listen(dev, &group->record.mgid, !was_listening);
    }
}

static int attach(RdmaQp *qp, const RdmaGid *mgid, bool attached)
{
    const RdmaTransportOps *ops = qp->obj.dev->transport_ops;

    return ops->attach ? ops->attach(qp, mgid, attached) : 0;
}

/* Makes the group from @values if it is missing. */
static uint16_t add_member(RdmaDevice *dev, const RdmaMcRecord *values,
                           const RdmaMember *new)
{
    RdmaGroup *group = rdma_group_find(dev, &values->mgid);
    RdmaMember *member = find_member(group, &new->port_gid, new->qp);
    bool was_listening = group && rdma_group_is_listening(group);
    RdmaQp *qp = new->qp;

    if (!new->join_state || new->join_state > JOIN_ANY ||
        (qp && (qp->init.type != RDMA_QP_UD ||
                new->join_state != RDMA_JOIN_FULL))) {
        return RDMA_SA_INVALID;
    }
    if (!member && (!has_room(dev, group, qp) ||
                    (qp && attach(qp, &values->mgid, true)))) {
        return RDMA_SA_NO_RESOURCES;
    }

    if (!group) {
        group = g_new(RdmaGroup, 1);
        group->record = *values;
        group->members = g_array_new(false, false, sizeof(RdmaMember));
        g_tree_insert(dev->groups, &group->record.mgid, group);
    }
    if (member) {
        member->join_state |= new->join_state;
    } else {
        g_array_append_vals(group->members, new, 1);
    }
    if (qp && !member) {
        qp->groups = g_slist_prepend(qp->groups, group);
    }
    tell_transport(dev, group, was_listening);
    return RDMA_SA_OK;
}

/* Frees the group too, if that was its last full member. */
static void clear_state(RdmaDevice *dev, RdmaGroup *group, RdmaMember *member,
                        uint8_t state)
{
    bool was_listening = rdma_group_is_listening(group);
    RdmaQp *qp = member->qp;

    member->join_state &= ~state;
    if (!member->join_state) {
        g_array_remove_index(group->members,
                             member - rdma_group_member(group, 0));
        if (qp) {
            attach(qp, &group->record.mgid, false);
            qp->groups = g_slist_remove(qp->groups, group);
        }
    }
    /* QPs are full members, so none is among those that go with the group. */
    if (!(joint_state(group) & JOIN_HOLDS_GROUP)) {
        g_array_set_size(group->members, 0);
    }
    tell_transport(dev, group, was_listening);
    if (!group->members->len) {
        g_tree_remove(dev->groups, &group->record.mgid);
        g_array_free(group->members, true);
        g_free(group);
    }
}

void rdma_groups_forget_qp(RdmaQp *qp)
{
    while (qp->groups) {
        RdmaGroup *group = qp->groups->data;

        clear_state(qp->obj.dev, group, find_member(group, NULL, qp), JOIN_ANY);
    }
}

void rdma_groups_reset(RdmaDevice *dev)
{
    RdmaGroup *group;

    while ((group = rdma_group_next(dev, NULL))) {
        clear_state(dev, group, rdma_group_member(group, 0), JOIN_ANY);
    }
}

static void answer(RdmaMcRecord *record, const RdmaGroup *group, uint8_t state)
{
    RdmaGid port_gid = record->port_gid;

    *record = group->record;
    record->port_gid = port_gid;
    record->join_state = state;
}

uint16_t rdma_group_join(RdmaDevice *dev, uint64_t mask, RdmaMcRecord *record,
                         RdmaQp *qp)
{
    RdmaGroup *group = rdma_group_find(dev, &record->mgid);
    RdmaMember member = { record->port_gid, record->join_state, qp };
    uint64_t needed = RDMA_MC_BASIC | (group ? 0 : RDMA_MC_CREATE);
    RdmaMcRecord values;
    uint16_t status;

    if ((mask & needed) != needed) {
        return RDMA_SA_INSUFFICIENT;
    }
    if (!rdma_gid_is_multicast(&record->mgid) ||
        !rdma_port_has_gid(&dev->port, &record->port_gid)) {
        return RDMA_SA_INVALID_GID;
    }
    if (group ? !rdma_mcmember_agrees(&group->record, mask, record)
              : !(record->join_state & JOIN_HOLDS_GROUP) ||
                !rdma_mcmember_choose(&dev->port, mask, record, &values)) {
        return RDMA_SA_INVALID;
    }
    status = add_member(dev, group ? &group->record : &values, &member);
    if (status == RDMA_SA_OK) {
        group = rdma_group_find(dev, &record->mgid);
        answer(record, group,
               find_member(group, &record->port_gid, qp)->join_state);
    }
    return status;
}

uint16_t rdma_group_leave(RdmaDevice *dev, uint64_t mask, RdmaMcRecord *record,
                          RdmaQp *qp)
{
    RdmaGroup *group = rdma_group_find(dev, &record->mgid);
    RdmaMember *member = find_member(group, &record->port_gid, qp);
    uint8_t state = member ? member->join_state & record->join_state : 0;

    if ((mask & RDMA_MC_BASIC) != RDMA_MC_BASIC) {
        return RDMA_SA_INSUFFICIENT;
    }
    if (!state || !rdma_mcmember_agrees(&group->record, mask, record)) {
        return RDMA_SA_INVALID;
    }
    answer(record, group, state);
    clear_state(dev, group, member, state);
    return RDMA_SA_OK;
}

uint16_t rdma_group_get(const RdmaDevice *dev, uint64_t mask,
                        RdmaMcRecord *record)
{
    const RdmaGroup *group = rdma_group_find(dev, &record->mgid);
    uint8_t wanted = mask & RDMA_MC_JOIN_STATE ? record->join_state : 0;
    uint8_t state = 0;

    if (!(mask & RDMA_MC_MGID)) {
        return RDMA_SA_INSUFFICIENT;
    }
    if (!(mask & RDMA_MC_PORT_GID)) {
        record->port_gid = (RdmaGid) { };
    }
    for (unsigned i = 0; group && i < group->members->len; i++) {
        const RdmaMember *member = rdma_group_member(group, i);

        if (!(mask & RDMA_MC_PORT_GID) ||
            rdma_gid_equal(&member->port_gid, &record->port_gid)) {
            state |= member->join_state;
        }
    }
    if (!state || (state & wanted) != wanted ||
        !rdma_mcmember_agrees(&group->record, mask, record)) {
        return RDMA_SA_NO_RECORDS;
    }
    answer(record, group, state);
    return RDMA_SA_OK;
}

static RdmaGid first_gid(const RdmaPort *port)
{
    for (uint32_t i = 0; i < port->gid_end; i++) {
        if (rdma_port_gid(port, i)) {
            return port->gids[i];
        }
    }
    return (RdmaGid) { };
}

static const char *describe_refusal(const RdmaQp *qp, const RdmaGid *mgid,
                                    bool attached, uint16_t status)
{
    if (!qp || qp->init.type != RDMA_QP_UD) {
        return "it is not a UD QP of the guest; see the qps property";
    }
    if (!rdma_gid_is_multicast(mgid)) {
        return "the address is not a multicast address";
    }
    if (!attached) {
        return "it is not attached to the group";
    }
    return status == RDMA_SA_INVALID_GID ? "the guest's port has no address"
                                         : "the group or the table is full";
}

bool rdma_group_set_attached(RdmaDevice *dev, uint32_t qpn, const RdmaGid *mgid,
                             bool attached, GError **error)
{
    RdmaQp *qp = rdma_qp_find(dev, qpn);
    uint64_t mask = RDMA_MC_BASIC |
                    (rdma_group_find(dev, mgid) ? 0 : RDMA_MC_CREATE);
    uint16_t status = RDMA_SA_INVALID;

    if (qp) {
        RdmaMcRecord record = {
            .mgid = *mgid,
            .port_gid = first_gid(&dev->port),
            .qkey = qp->attr.qkey,
            .pkey = dev->port.pkeys[qp->attr.pkey_index],
            .join_state = RDMA_JOIN_FULL,
        };

        status = (attached ? rdma_group_join : rdma_group_leave)(dev, mask,
                                                                 &record, qp);
    }
    if (status != RDMA_SA_OK) {
        g_set_error(error, RDMA_ERROR, EINVAL, "cannot %s QP %u: %s",
                    attached ? "attach" : "detach", qpn,
                    describe_refusal(qp, mgid, attached, status));
    }
    return status == RDMA_SA_OK;
}

/* Saves @group or, if it is NULL, loads one. */
static void stream_group(RdmaStream *s, RdmaDevice *dev, const RdmaGroup *group)
{
    RdmaMcRecord values = group ? group->record : (RdmaMcRecord) { };
    RdmaMcMemberRecord wire;
    uint32_t count;

    rdma_mcmember_encode(&values, &wire);
    rdma_stream_bytes(s, &wire, sizeof(wire));
    rdma_mcmember_decode(&wire, &values);
    rdma_stream_check(s, rdma_mcmember_valid(&dev->port, &values) &&
                         rdma_group_find(dev, &values.mgid) == group, "group");

    count = rdma_stream_count(s, group ? group->members->len : 0,
                              2 * RDMA_MAX_GROUP_QPS, "number of members");
    for (uint32_t i = 0; i < count && !s->error; i++) {
        RdmaMember member = group ? *rdma_group_member(group, i)
                                  : (RdmaMember) { };
        uint32_t handle = member.qp ? member.qp->obj.handle : 0;

        rdma_stream_bytes(s, &member.port_gid, sizeof(member.port_gid));
        RDMA_STREAM(s, member.join_state);
        RDMA_STREAM(s, handle);
        member.qp = rdma_object_find(dev, RDMA_KIND_QP, handle);
        if (!group && !s->error) {
            rdma_stream_check(s, (member.qp || !handle) &&
                                 !add_member(dev, &values, &member), "member");
        }
    }
    group = rdma_group_find(dev, &values.mgid);
    rdma_stream_check(s, group && (joint_state(group) & JOIN_HOLDS_GROUP),
                      "group");
}

void rdma_groups_stream(RdmaStream *s, RdmaDevice *dev)
{
    uint32_t count = rdma_stream_count(s, g_tree_nnodes(dev->groups),
                                       RDMA_MAX_GROUPS, "number of groups");
    const RdmaGroup *group = NULL;

    for (uint32_t i = 0; i < count && !s->error; i++) {
        group = s->loading ? NULL : rdma_group_next(dev, group);
        stream_group(s, dev, group);
    }
}
