/*
 * The names of the counters.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/rdma/counters.h"

static const char *const names[RDMA_COUNTER_COUNT] = {
    [RDMA_ACCEPT] = "accept",
    [RDMA_TX_LOOPBACK_PACKETS] = "tx-loopback-packets",
    [RDMA_TX_LOOPBACK_BYTES] = "tx-loopback-bytes",
    [RDMA_RX_LOOPBACK_PACKETS] = "rx-loopback-packets",
    [RDMA_RX_LOOPBACK_BYTES] = "rx-loopback-bytes",
    [RDMA_TX_FABRIC_PACKETS] = "tx-fabric-packets",
    [RDMA_TX_FABRIC_BYTES] = "tx-fabric-bytes",
    [RDMA_RX_FABRIC_PACKETS] = "rx-fabric-packets",
    [RDMA_RX_FABRIC_BYTES] = "rx-fabric-bytes",
    [RDMA_TX_NETDEV_PACKETS] = "tx-netdev-packets",
    [RDMA_TX_NETDEV_BYTES] = "tx-netdev-bytes",
    [RDMA_RX_NETDEV_PACKETS] = "rx-netdev-packets",
    [RDMA_RX_NETDEV_BYTES] = "rx-netdev-bytes",
    [RDMA_TX_SOCKET_PACKETS] = "tx-socket-packets",
    [RDMA_TX_SOCKET_BYTES] = "tx-socket-bytes",
    [RDMA_RX_SOCKET_PACKETS] = "rx-socket-packets",
    [RDMA_RX_SOCKET_BYTES] = "rx-socket-bytes",
    [RDMA_FABRIC_PEERS] = "fabric-peers",
    [RDMA_DROP_TRUNCATED] = "drop-truncated",
    [RDMA_DROP_BAD_IP] = "drop-bad-ip",
    [RDMA_DROP_BAD_OPCODE] = "drop-bad-opcode",
    [RDMA_DROP_BAD_LENGTH] = "drop-bad-length",
    [RDMA_DROP_BAD_SOURCE_MAC] = "drop-bad-source-mac",
    [RDMA_DROP_UNKNOWN_GID] = "drop-unknown-gid",
    [RDMA_DROP_UNKNOWN_GROUP] = "drop-unknown-group",
    [RDMA_DROP_BAD_VERSION] = "drop-bad-version",
    [RDMA_DROP_QP_ZERO] = "drop-qp-zero",
    [RDMA_DROP_UNKNOWN_QP] = "drop-unknown-qp",
    [RDMA_DROP_BAD_MULTICAST] = "drop-bad-multicast",
    [RDMA_DROP_WRONG_TRANSPORT] = "drop-wrong-transport",
    [RDMA_DROP_QP_STATE] = "drop-qp-state",
    [RDMA_DROP_WRONG_ADDRESS] = "drop-wrong-address",
    [RDMA_DROP_BAD_PKEY] = "drop-bad-pkey",
    [RDMA_DROP_BAD_QKEY] = "drop-bad-qkey",
    [RDMA_DROP_BAD_ICRC] = "drop-bad-icrc",
    [RDMA_DROP_NO_BUFFER] = "drop-no-buffer",
    [RDMA_DROP_OVER_MTU] = "drop-over-mtu",
    [RDMA_DROP_OUT_OF_SEQUENCE] = "drop-out-of-sequence",
    [RDMA_DROP_STALE] = "drop-stale",
    [RDMA_DROP_STOPPED] = "drop-stopped",
    [RDMA_DROP_LINK_DOWN] = "drop-link-down",
    [RDMA_RETRANSMITS] = "retransmits",
    [RDMA_ACK_TIMEOUTS] = "ack-timeouts",
    [RDMA_ACK_PROBES] = "ack-probes",
    [RDMA_DUPLICATE_REQUESTS] = "duplicate-requests",
    [RDMA_SEQUENCE_NAKS_SENT] = "sequence-naks-sent",
    [RDMA_SEQUENCE_NAKS_RECEIVED] = "sequence-naks-received",
    [RDMA_RNR_NAKS_SENT] = "rnr-naks-sent",
    [RDMA_RNR_NAKS_RECEIVED] = "rnr-naks-received",
    [RDMA_CNPS_RECEIVED] = "cnps-received",
    [RDMA_BAD_COMMANDS] = "bad-commands",
    [RDMA_BAD_DOORBELLS] = "bad-doorbells",
    [RDMA_BAD_RINGS] = "bad-rings",
    [RDMA_INLINE_WITHOUT_KEY] = "inline-without-key",
    [RDMA_ERROR_COMPLETIONS] = "error-completions",
    [RDMA_CQ_OVERFLOWS] = "cq-overflows",
};

const char *rdma_counter_name(RdmaCounter counter)
{
    return names[counter];
}
