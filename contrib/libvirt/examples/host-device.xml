<!-- SPDX-License-Identifier: GPL-2.0-or-later -->
<!-- The host's rxe0 carries RDMA. It needs rdmacm-mux, and the guest's address. -->
<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>pvrdma-host-device</name>
  <memory unit='GiB'>2</memory>
  <vcpu>2</vcpu>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
  </os>
  <features>
    <acpi/>
  </features>
  <cpu mode='maximum'/>
  <memoryBacking>
    <source type='memfd'/>
    <access mode='shared'/>
    <locked/>
  </memoryBacking>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64-pvrdma</emulator>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2'/>
      <source file='/var/lib/libvirt/images/pvrdma-host-device.qcow2'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <console type='pty'/>
    <interface type='network'>
      <source network='default'/>
      <model type='vmxnet3'/>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x10' function='0x0' multifunction='on'/>
    </interface>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-chardev'/>
    <qemu:arg value='socket,id=rdmacm-mux,path=/run/rdmacm-mux-rxe0-1'/>
    <qemu:arg value='-device'/>
    <qemu:arg value='pvrdma,id=rdma0,addr=10.1,ibdev=rxe0,gid-subnet=192.0.2.65,mad-chardev=rdmacm-mux'/>
  </qemu:commandline>
</domain>
