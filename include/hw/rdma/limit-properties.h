/*
 * The properties that are 32-bit members of PvrdmaSettings.device.  An owner
 * defines DEFINE_LIMIT, and includes this in its table.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
DEFINE_LIMIT("dev-caps-max-qp", limits.handles[RDMA_KIND_QP]),
DEFINE_LIMIT("dev-caps-max-cq", limits.handles[RDMA_KIND_CQ]),
DEFINE_LIMIT("dev-caps-max-mr", limits.handles[RDMA_KIND_MR]),
DEFINE_LIMIT("dev-caps-max-pd", limits.handles[RDMA_KIND_PD]),
DEFINE_LIMIT("dev-caps-max-srq", limits.handles[RDMA_KIND_SRQ]),
DEFINE_LIMIT("dev-caps-max-uar", limits.handles[RDMA_KIND_CONTEXT]),
DEFINE_LIMIT("dev-caps-max-ah", max_ah),
DEFINE_LIMIT("dev-caps-max-qp-wr", limits.max_wr),
DEFINE_LIMIT("dev-caps-max-sge", limits.max_sge),
DEFINE_LIMIT("dev-caps-max-cqe", limits.max_cqe),
DEFINE_LIMIT("dev-caps-qp-rd-atom", limits.max_dest_rd_atomic),
DEFINE_LIMIT("dev-caps-max-qp-init-rd-atom", limits.max_rd_atomic),
DEFINE_LIMIT("dev-caps-max-gid", limits.gids),
DEFINE_LIMIT("max-pages", limits.max_pages),
