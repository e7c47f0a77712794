# SPDX-License-Identifier: GPL-2.0-or-later
# What the host-device transport shares with rdmacm-mux.

rdma_host_port_source = files('host-port.c')
rdma_mux_stream_source = files('mux-stream.c')
rdma_sources += rdma_host_port_source + rdma_mux_stream_source
