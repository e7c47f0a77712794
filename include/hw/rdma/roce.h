/*
 * The RoCE v2 transport.  It opens no socket and reads no clock: frames come
 * and go through a RoceLink, and time is RdmaDevice.now.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef HW_RDMA_ROCE_H
#define HW_RDMA_ROCE_H

#include "hw/rdma/core.h"
#include "hw/rdma/roce-link.h"

/* What a link needs of @dev.  No frame may arrive before roce_attach(). */
RoceLinkClient roce_link_client(RdmaDevice *dev);
/* Makes RoCE the transport of @dev.  @link must outlive it. */
void roce_attach(RdmaDevice *dev, RoceLink *link);
/* Call it after rdma_device_cleanup(). */
void roce_detach(RdmaDevice *dev);

/*
 * Checks a frame and acts on it.  It never calls the link: replies go out in
 * the transport's next run().  Returns RDMA_ACCEPT, or the drop that it has
 * counted.  Multicast is accepted even if some QPs miss it.
 */
RdmaCounter roce_receive(RdmaDevice *dev, const RoceFrame *frame);

#endif
