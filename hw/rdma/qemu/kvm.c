/*
 * KVM's ways round the BQL: ioeventfds, and an irqfd for the CQs' vector.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "qemu/osdep.h"
#include "hw/pci/msi.h"
#include "hw/pci/msix.h"
#include "state.h"

void *pvrdma_add_ioeventfd(void *owner, uint64_t offset, uint32_t value, int fd)
{
    EventNotifier *notifier = g_new(EventNotifier, 1);

    event_notifier_init_fd(notifier, fd);
    memory_region_add_eventfd(&((PvrdmaState *)owner)->doorbells, offset,
                              sizeof(value), true, value, notifier);
    return notifier;
}

void pvrdma_del_ioeventfd(void *owner, uint64_t offset, uint32_t value,
                          void *added)
{
    memory_region_del_eventfd(&((PvrdmaState *)owner)->doorbells, offset,
                              sizeof(value), true, value, added);
    g_free(added);
}

static void unbind(PvrdmaState *s)
{
    if (s->virq >= 0) {
        pvrdma_runtime_set_irqfd(s->rt, PVRDMA_VECTOR_CQ, -1);
        kvm_irqchip_remove_irqfd_notifier_gsi(kvm_state, &s->irqfd, s->virq);
        kvm_irqchip_release_virq(kvm_state, s->virq);
        s->virq = -1;
    }
}

/* A masked vector, or one that KVM has no room for, goes by msix_notify(). */
void pvrdma_irqfd_update(PvrdmaState *s)
{
    PCIDevice *pci = PCI_DEVICE(s);
    AccelRouteChange change;

    unbind(s);
    if (!s->irqfd.initialized || !msix_enabled(pci) ||
        msix_is_masked(pci, PVRDMA_VECTOR_CQ)) {
        return;
    }
    change = accel_irqchip_begin_route_changes();
    s->virq = kvm_irqchip_add_msi_route(&change, PVRDMA_VECTOR_CQ, pci);
    if (s->virq < 0) {
        return;
    }
    kvm_irqchip_commit_routes(kvm_state);
    if (kvm_irqchip_add_irqfd_notifier_gsi(kvm_state, &s->irqfd, NULL,
                                           s->virq)) {
        unbind(s);
        return;
    }
    pvrdma_runtime_set_irqfd(s->rt, PVRDMA_VECTOR_CQ,
                             event_notifier_get_fd(&s->irqfd));
}

static void on_mask(PCIDevice *pci, unsigned vector)
{
    if (vector == PVRDMA_VECTOR_CQ) {
        pvrdma_irqfd_update(PVRDMA(pci));
    }
}

static int on_unmask(PCIDevice *pci, unsigned vector, MSIMessage message)
{
    on_mask(pci, vector);
    return 0;
}

void pvrdma_irqfd_start(PvrdmaState *s)
{
    s->virq = -1;
    if (kvm_msi_via_irqfd_enabled() && !event_notifier_init(&s->irqfd, 0)) {
        msix_set_vector_notifiers(PCI_DEVICE(s), on_unmask, on_mask, NULL);
    }
}

void pvrdma_irqfd_stop(PvrdmaState *s)
{
    unbind(s);
    event_notifier_cleanup(&s->irqfd);
}
