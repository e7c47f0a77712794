#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-or-later
# Check NVMe over RDMA: guest0 serves its disk, and guest1 writes and verifies.
#   pvrdma-lab run -n 2 --disk 16 -- sh nvme-test.sh
set -eu
name=nqn.2025-01.org.example:disk

if [ "$PVRDMA_RANK" = 0 ]; then
    modprobe nvmet-rdma
    mountpoint -q /sys/kernel/config ||
        mount -t configfs none /sys/kernel/config
    disk=/sys/kernel/config/nvmet/subsystems/$name
    port=/sys/kernel/config/nvmet/ports/1
    mkdir $disk $disk/namespaces/1 $port
    echo 1 >$disk/attr_allow_any_host
    echo /dev/vda >$disk/namespaces/1/device_path
    echo 1 >$disk/namespaces/1/enable
    echo rdma >$port/addr_trtype
    echo ipv4 >$port/addr_adrfam
    echo "$PVRDMA_ADDR" >$port/addr_traddr
    echo 4420 >$port/addr_trsvcid
    ln -s $disk $port/subsystems/
    trap 'rm $port/subsystems/$name; rmdir $port $disk/namespaces/1 $disk' EXIT
fi
lab-barrier

if [ "$PVRDMA_RANK" = 1 ]; then
    modprobe nvme-rdma
    nvme connect -t rdma -a 10.77.0.1 -s 4420 -n $name
    timeout 30 sh -c 'until [ -b /dev/nvme0n1 ]; do sleep 0.1; done'
    head -c 4M /dev/urandom >/tmp/written
    dd if=/tmp/written of=/dev/nvme0n1 bs=64K oflag=direct status=none
    dd if=/dev/nvme0n1 bs=64K count=64 iflag=direct status=none |
        cmp - /tmp/written
    echo '4 MiB were written, and read back right'
    nvme disconnect -n $name
fi
lab-barrier
