# SPDX-License-Identifier: GPL-2.0-or-later
# Read by QEMU's build once grafted.

# Checkouts share a tree, and an older one's graft leaves this folder in it.
if fs.exists('../rdma/qemu/compat.h')
  system_ss.add(when: ['CONFIG_PVRDMA', 'CONFIG_VIRTIO_9P'],
                if_true: files('9p-session.c', '9p-state.c'))
endif
