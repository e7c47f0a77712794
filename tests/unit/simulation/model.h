/*
 * Another maker's RC and UC, as a peer for ours.  It shares the packet codec
 * with our device, and nothing of the engine.  It serves the harness's driver:
 * it reads the rings of a TestQp, whose own device is never run.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIMULATION_MODEL_H
#define TESTS_SIMULATION_MODEL_H

#include "../harness/driver.h"

typedef enum ModelKind {
    /*
     * As Linux 6.12's drivers/infiniband/sw/rxe, without the faults that also
     * show between two of those.
     */
    MODEL_RXE,
    /*
     * The driver's source shows only that depths are rounded up.  The rest is
     * as chapter 9 of the specification has it.
     */
    MODEL_MLX5,
} ModelKind;

typedef struct Model Model;

Model *model_new(ModelKind kind);
void model_free(Model *model);
/* For these two, NULL stands for our own device. */
const char *model_name(const Model *model);
bool model_has_annex_19(const Model *model);
/* Takes the place of test_qp_connect().  Frames gather in qp->host->sent. */
void model_connect(Model *model, TestQp *qp, TestQp *peer,
                   const TestOptions *options);
void model_receive(Model *model, const RocePacket *pkt);
void model_run(Model *model);
int64_t model_deadline(const Model *model);
/* Whether @qp has ignored a READ of data that it was told had arrived. */
bool model_has_refused_read(const Model *model, const TestQp *qp);

#endif
