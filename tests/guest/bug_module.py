# SPDX-License-Identifier: GPL-2.0-or-later
"""A kernel module that commits a bug on demand, and a Kbuild tree for it."""

import lzma
import os
import shutil

from pvrdma_lab import host
from pvrdma_lab.image import ensure_image, kernel

_SOURCE = r'''
#include <linux/delay.h>
#include <linux/kfence.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <rdma/ib_verbs.h>

static char *edition = "EDITION";
module_param(edition, charp, 0444);

static void use_after_free(void)
{
    for (;;) {
        volatile char *object = kmalloc(8, GFP_KERNEL);

        kfree((void *)object);
        if (is_kfence_address((void *)object)) {
            *object;
            return;
        }
        msleep(1);
    }
}

/* Its two low bits are set while a grace period lasts. */
unsigned long rcu_get_gp_seq(void);

/* One that began earlier has the earlier timeout. */
static void begin_grace_period(void)
{
    unsigned long earlier = rcu_get_gp_seq() | 3, now;

    do {
        start_poll_synchronize_rcu();
        yield();
        now = rcu_get_gp_seq();
    } while ((long)(now - earlier) <= 0 || !(now & 3));
}

static int commit(const char *kind, const struct kernel_param *unused)
{
    WARN(sysfs_streq(kind, "warn"), "%s\n", ib_wc_status_msg(IB_WC_SUCCESS));
    BUG_ON(sysfs_streq(kind, "bug"));
    if (sysfs_streq(kind, "oops")) {
        WRITE_ONCE(*(int *)READ_ONCE(unused->arg), 1);
    } else if (sysfs_streq(kind, "hang")) {
        ssleep(4);
    } else if (sysfs_streq(kind, "stall")) {
        begin_grace_period();
        mdelay(4000);
    } else if (sysfs_streq(kind, "free")) {
        use_after_free();
    }
    return 0;
}

module_param_call(commit, commit, NULL, NULL, 0200);
MODULE_DESCRIPTION("Bugs on demand");
MODULE_LICENSE("GPL");
'''
EDITION = '/sys/module/bugs/parameters/edition'


def write_module(folder, edition='first'):
    """The Makefile is as an editor on Windows would save it."""
    folder.mkdir(exist_ok=True)
    (folder / 'Makefile').write_text('obj-m += bugs.o\r\n', 'utf-8-sig')
    (folder / 'bugs.c').write_text(_SOURCE.replace('EDITION', edition))
    return folder


def commit(kind):
    return f'echo {kind} >/sys/module/bugs/parameters/commit'


def make_tree(into, modules):
    """Lay out Debian's kernel as Kbuild would: compiling takes too long."""
    image = ensure_image()
    release = image.modules.name

    def fetch(target):
        work = into / 'package'
        kernel.fetch([f'linux-image-{release}'], work)
        shutil.move(work / f'boot/vmlinuz-{release}', target)
        shutil.rmtree(work)

    bzimage = kernel.step('downloading the bzImage',
                          host.cache_dir() / f'bzImage-{release}', fetch)
    headers = image.headers()
    host.run(['cp', '-a', headers.parents[1], into])
    tree = into / 'usr/src' / headers.name
    (tree / 'arch/x86/boot').mkdir(exist_ok=True)
    shutil.copy(bzimage, tree / 'arch/x86/boot/bzImage')
    for name in 'modules.builtin', 'modules.builtin.modinfo':
        shutil.copy(image.modules / name, tree)
    with open(tree / '.config', 'a') as config:
        config.write('CONFIG_INFINIBAND_VMWARE_PVRDMA=m\n')
    with open(tree / 'modules.order', 'w') as order:
        for file in kernel.module_files(image.modules,
                                        [*kernel.BOOT_MODULES, *modules]):
            name = os.path.relpath(file, image.modules).partition('/')[2]
            built = tree / name.removesuffix('.xz')
            built.parent.mkdir(parents=True, exist_ok=True)
            built.write_bytes(lzma.decompress(file.read_bytes())
                              if file.suffix == '.xz' else file.read_bytes())
            print(built.relative_to(tree).with_suffix('.o'), file=order)
    return tree
