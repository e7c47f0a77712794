/*
 * What the device's fuzzers share.  An input is a series of steps, which act
 * on one device whose QPs are connected to each other.  Each fuzzer mixes its
 * own hostile steps with those of an honest guest and network.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_FUZZ_SCENE_H
#define TESTS_FUZZ_SCENE_H

#include "../unit/harness/driver.h"
#include "fuzz.h"

#define SCENE_MTU 256
#define SCENE_PSN (RDMA_PSN_MASK - 3)

/* Once it is used up, it gives zeros. */
typedef struct Input {
    const uint8_t *data;
    size_t left;
} Input;

/* A little-endian number of @size bytes. */
uint64_t input_take(Input *in, size_t size);
uint32_t input_below(Input *in, uint32_t end);
/* Overwrites a few bytes somewhere in @data. */
void input_spoil(Input *in, void *data, size_t size);

/* Restoring a scene is most of an input's cost, so each one is small. */
typedef struct Scene {
    TestHost *host;
    TestQp *qps[2];         /* they share a CQ and a region */
    TestSrq *srq;           /* of the second QP */
    /* Fast-registered in a kernel context, and else not writable. */
    TestMr *spare;
    /* Of an extended context: the first QP has bound it to their region. */
    TestWindow window;
    uint32_t dma_key;       /* 0 in a user context */
    RdmaGid group;          /* any UD QP is attached to it */
    TestOptions options;
    /* A migration costs as much as all other steps, so an input has one. */
    bool migrated;

    /* What each input starts from. */
    void *ram;
    GBytes *state;
    void *prepared;         /* for the fuzzer's own use */
} Scene;

typedef void Step(Scene *scene, Input *in);

/* scene.c */

/* @prepare, if set, may add to a scene before its picture is taken. */
Scene *scene_pick(Input *in, void (*prepare)(Scene *scene));
/* Puts back RAM, link and clock, and loads @state.  Returns whether it did. */
bool scene_restore(Scene *scene, const void *state, size_t size);
/* Restores the scene as it was made. */
void scene_rewind(Scene *scene);

/* steps.c */

TestQp *scene_pick_qp(Scene *scene, Input *in);
uint32_t scene_pick_key(Scene *scene, Input *in, const TestMr *usual);
uint32_t scene_pick_length(Input *in);
/* Posts a well-formed request.  NULL if the ring is full. */
PvrdmaSendWqe *scene_post(Scene *scene, Input *in, TestQp *qp);
/* Runs steps until @in ends; half of all step codes are the @hostile ones. */
void scene_play(Scene *scene, Input *in, Step *const *hostile, size_t count);

#endif
