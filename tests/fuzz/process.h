/*
 * An unprivileged process under an honest kernel, beside a victim, for the
 * fuzzer of calls.  It knows which pages the kernel has pinned, and how: the
 * device's first touch of any other ends the run.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_FUZZ_PROCESS_H
#define TESTS_FUZZ_PROCESS_H

#include "scene.h"

#define PROCESS_START UINT64_C(0x7f0000000000)
#define PROCESS_REGIONS 6
#define PROCESS_REGION_PAGES 2
#define PROCESS_WINDOWS 3

typedef enum Pinning {
    UNPINNED,
    PINNED_TO_READ,
    PINNED_TO_WRITE,
} Pinning;

/* An object that the kernel knows, with adjacent pages that no other has. */
typedef struct Pinned {
    uint32_t destroy;       /* the command for that */
    uint32_t handle;
    uint64_t first_page;
    uint32_t pages;
    uint64_t directory;     /* of a region */
    Pinning pinning;
} Pinned;

/* Indices of Process.objects.  The regions come first. */
enum {
    OBJECT_MAILBOX = PROCESS_REGIONS,
    OBJECT_FRESH_MAILBOX,
    OBJECT_CQ,
    OBJECT_SRQ,
    OBJECT_RC,
    OBJECT_UC,
    OBJECT_SPARE_QP,
    OBJECT_COUNT
};

/* Indices of Process.keys.  The regions come first here too. */
enum {
    KEY_WINDOWS = PROCESS_REGIONS,
    KEY_VICTIMS = KEY_WINDOWS + PROCESS_WINDOWS,
    KEY_COUNT = KEY_VICTIMS + 3,
};

typedef struct Process {
    TestHost *host;
    /* The second has not opened the extensions yet. */
    TestContext *contexts[2];
    TestQp *qps[2];         /* RC with the SRQ, and UC; each is its own peer */
    TestRing srq;
    const Pinned *srq_slots;
    PvrdmaCommand create_qp;
    Pinned objects[OBJECT_COUNT];
    uint32_t keys[KEY_COUNT];
    /* The last of each is the victim's. */
    uint32_t pds[3];
    uint32_t cqs[3];
    uint32_t srqs[2];
} Process;

/* Gives the process and the device as they first were. */
Process *process_begin(void);
/* Kills it, and checks that the victim is unharmed and nothing has leaked. */
void process_end(Process *p);
void process_pin(Pinned *object, Pinning pinning);
/* Call it for each page that the process writes.  Returns @data. */
void *process_touch(void *data);

#endif
