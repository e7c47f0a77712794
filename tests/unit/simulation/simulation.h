/*
 * Two guests, their programs and the network between them, driven by one seed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef TESTS_SIMULATION_H
#define TESTS_SIMULATION_H

#include "../harness/real-link.h"
#include "model.h"

#define SIM_SECOND (1000 * RDMA_MS)
#define SIM_NODES 2
#define SIM_MAX_CONNECTIONS 3
#define SIM_MAX_MESSAGES 48

/* The usual ACK timeout, 67 ms, and the shortest that a seed chooses. */
#define SIM_TIMEOUT 14
#define SIM_TIMEOUT_TIME(code) (INT64_C(4096) << (code))
/* No frame is under way for longer. */
#define SIM_FRAME_LIFE (13 * RDMA_MS)

typedef struct Simulation Simulation;
typedef struct Connection Connection;

/* A guest with our device or, if @model is set, with another adapter. */
typedef struct Node {
    TestVm vm;              /* without a link, it uses the harness's own */
    Model *model;
    bool busy;
    bool nic_down;
    bool boots;             /* when its upset ends */
    int64_t upset_until;    /* or RDMA_NEVER */
    /* While the guest is stopped, its netdev may keep what arrives. */
    bool holds_frames;
    GQueue held;

    GBytes *saved_state;
    void *saved_ram;
    int64_t saved_clock;
} Node;

/* Each has a slot of its own in the regions of both ends. */
typedef struct Message {
    uint32_t offset;
    uint32_t room;
    bool takes_receive;
    bool signaled;

    /* Chosen at the post, and so anew after going back to a snapshot. */
    RdmaOpcode opcode;
    uint32_t key;           /* that it binds or invalidates */
    uint32_t length;
    uint32_t seed;
    uint32_t answers;       /* this many of the peer's messages had come */
    uint64_t word_before;
    uint64_t word_after;
} Message;

/* What a guest knows of its end of a connection; a snapshot holds it. */
typedef struct Program {
    Message messages[SIM_MAX_MESSAGES];
    /* Each is the number of its own messages that have come this far. */
    uint32_t posted;
    uint32_t completed;
    uint32_t succeeded;
    uint32_t verified;
    /* The same for the peer's messages. */
    uint32_t expected;
    uint32_t received;
    uint32_t received_seeds[SIM_MAX_MESSAGES];
    uint32_t receives;      /* in the queue */

    int64_t post_at;
    int64_t receive_at;
    int64_t progress_at;
    int64_t received_at;
    /* Of the fast region or the window that only its own requests touch. */
    uint32_t own_key;
    bool registered;
    /* The peer may use that window once @lent_after requests have succeeded. */
    uint32_t lent_key;
    uint32_t lent_after;    /* 0 while it is not bound */
    uint32_t returned_key;  /* the last of the peer's that it has invalidated */
    bool failed;            /* a request of either queue */
    bool send_failed;
    bool closed;
} Program;

typedef struct End {
    Connection *connection;
    struct End *peer;
    Node *node;
    TestQp *qp;
    /* For a kernel that registers memory, and lets its peer invalidate. */
    TestMr *fast;
    uint32_t spare_key;
    /* For a program that does the same with windows. */
    TestWindow *own_window;
    TestWindow *lent_window;
    bool lends_for_good;    /* that one is of type 1 */
    uint8_t timeout;
    uint32_t count;
    /* The region holds the slots of its own messages, then the peer's. */
    uint32_t own_size;
    /* It ends its QP as soon as it has seen the last completion. */
    bool closes;
    bool killed;
    bool went_back;
    Program program;
    Program saved;
} End;

struct Connection {
    Simulation *sim;
    End ends[2];
    /* The ends take turns, and each message answers the one before. */
    bool dialogue;
    bool unreliable;
    /* These are the reasons why it may fail. */
    bool outlasted;
    bool restored;
};

/* Rates are in percent of frames. */
typedef struct Weather {
    unsigned loss;
    unsigned duplicate;
    unsigned reorder;
    unsigned delay;
} Weather;

typedef struct Network {
    Weather weather;
    GQueue in_flight;       /* by time of arrival */
    int64_t last_arrival;   /* of the frames that keep their order */
} Network;

/* What can befall a guest. */
typedef enum Upset {
    UPSET_ROUTE,
    UPSET_STOP,
    UPSET_MIGRATE,
    UPSET_NIC_DOWN,
    /* A seed has at most one of these three. */
    UPSET_RESTORE_ALONE,
    UPSET_RESTORE_CLUSTER,
    UPSET_RESTART,
    UPSET_COUNT
} Upset;

/* What the seeds have done, beside the upsets. */
typedef enum Tally {
    TALLY_MESSAGES = UPSET_COUNT,
    TALLY_FAILURES,
    TALLY_INLINE,
    TALLY_INLINE_IN_REQUEST,
    TALLY_BINDS,
    TALLY_THROUGH_WINDOW,
    TALLY_WINDOWS_RETURNED,
    TALLY_ATOMIC_WRITES,
    TALLY_FLUSHES,
    TALLY_UC_RECEIVED,
    TALLY_UC_LOST,
    TALLY_ANSWERS,
    TALLY_IDLE_GAPS,
    TALLY_CLOSES,
    TALLY_REAL_LINK,
    TALLY_MODEL,
    TALLY_COUNT
} Tally;

typedef struct Totals {
    uint64_t tallies[TALLY_COUNT];
    uint64_t counters[RDMA_COUNTER_COUNT];
} Totals;

struct Simulation {
    GRand *rand;
    Totals *totals;
    TestNet *net;
    Network network;
    Node nodes[SIM_NODES];
    /* A restart makes as many again. */
    Connection *connections[2 * SIM_MAX_CONNECTIONS];
    unsigned connection_count;

    bool real_link;
    const char *fabric_dir; /* or NULL */
    bool sleepy;            /* programs pause for seconds */
    bool from_psn_0;
    unsigned upset_kinds;   /* a bit for each */
    unsigned upset_rate;    /* in percent of rounds */
    unsigned upsets_left;
    bool has_snapshot;
    int64_t load_at;        /* or RDMA_NEVER */

    /* No new fault begins, so that none outlasts the retries by chance. */
    bool calm;
    /* When a frame was last lost, or may have been; negative for never. */
    int64_t last_loss;
    bool reordered;
    /* When a program or an upset last acted, or is next going to. */
    int64_t last_activity;
};

static inline uint32_t sim_pick(Simulation *sim, uint32_t low, uint32_t high)
{
    return low + g_rand_int(sim->rand) % (high - low + 1);
}

static inline bool sim_chance(Simulation *sim, unsigned percent)
{
    return percent && g_rand_int(sim->rand) % 100 < percent;
}

static inline bool sim_has(const Simulation *sim, Upset kind)
{
    return sim->upset_kinds & 1U << kind;
}

/* So far, every frame has arrived once and in order. */
static inline bool sim_is_flawless(const Simulation *sim)
{
    return sim->last_loss < 0 && !sim->reordered;
}

static inline void sim_note_activity(Simulation *sim, int64_t when)
{
    sim->last_activity = MAX(sim->last_activity, when);
}

static inline unsigned sim_end_count(const Simulation *sim)
{
    return 2 * sim->connection_count;
}

static inline End *sim_end(const Simulation *sim, unsigned n)
{
    return &sim->connections[n / 2]->ends[n % 2];
}

static inline bool end_is_loopback(const End *end)
{
    return end->node == end->peer->node;
}

/* Where message @m of @end lies in the peer's region. */
static inline uint64_t end_remote_slot(const End *end, const Message *m)
{
    return (uint64_t)end->peer->own_size + m->offset;
}

/*
 * Where the receive request for it points.  On UC any later SEND may use that,
 * so it has room of its own.
 */
static inline uint64_t end_receive_slot(const End *end, const Message *m)
{
    return end_remote_slot(end, m) + end->connection->unreliable * m->room;
}

static inline bool message_is_send(const Message *m)
{
    return m->opcode == RDMA_OP_SEND || m->opcode == RDMA_OP_SEND_IMM ||
           m->opcode == RDMA_OP_SEND_INV;
}

static inline bool message_pushes_data(const Message *m)
{
    return m->takes_receive || m->opcode == RDMA_OP_WRITE ||
           m->opcode == RDMA_OP_ATOMIC_WRITE;
}

/* In the id of a work request, beside the message's number. */
#define SIM_RECEIVE_ID 0x1000

/* run.c */
/* Prints a line, with the time, if RDMA_TRACE is set. */
void sim_trace(const Simulation *sim, const char *format, ...)
    G_GNUC_PRINTF(2, 3);
void sim_run(uint32_t seed, const char *fabric_dir, Totals *totals);

/* scenario.c: what the seed chooses at the start. */
void scenario_choose(Simulation *sim, const char *fabric_dir);
void scenario_choose_route(Simulation *sim, Node *node);
void scenario_connect(Simulation *sim);

/* node.c */
void node_open(Simulation *sim, Node *node);
void node_close(Simulation *sim, Node *node);
void node_set_running(Node *node, bool running);
/* These four need a stopped guest.  A new QEMU has a blank device. */
void node_new_qemu(Simulation *sim, Node *node);
void node_migrate(Simulation *sim, Node *node);
void node_save(Node *node);
void node_restore(Simulation *sim, Node *node);
void node_step(Simulation *sim, Node *node);
/* When it next needs a step; the present if there is work. */
int64_t node_deadline(Node *node);
TestFrame *node_take(Node *node);
/* Takes @frame over. */
void node_receive(Node *node, TestFrame *frame);

/* network.c */
/* Takes some frames from the nodes and delivers those that are due. */
void network_step(Simulation *sim);
int64_t network_next_arrival(const Network *network);
void network_clear(Network *network);

/* upset.c */
/* Ends the upsets whose time is over, and may begin another. */
void upsets_step(Simulation *sim);
int64_t upsets_deadline(const Simulation *sim);

/* program.c: what a guest posts. */
void program_plan(End *end, uint32_t count, uint32_t depth,
                  uint32_t max_length);
/* Posts what is due.  Returns when to call it again, at latest. */
int64_t program_step(End *end);

/* keys.c: fast registration, windows and invalidation. */
void keys_create(End *end);
/* Returns whether it has made @m one of its own operations. */
bool keys_choose(End *end, Message *m);
void keys_post_registration(End *end, uint32_t n);
/* The key of the peer's window, now and then; else 0. */
uint32_t keys_choose_rkey(const End *end);

/* oracle.c: what must hold. */
static inline void require(bool holds, const End *end, uint32_t n,
                           const char *fault)
{
    if (!holds) {
        g_printerr("QP %u, message %u: %s\n", end->qp->qpn, n, fault);
        abort();
    }
}

/* Takes and checks both ends' completions.  Returns whether there were any. */
bool oracle_poll(Connection *connection);
/* How long nothing may happen before oracle_check_settled() must hold. */
int64_t oracle_max_silence(const Simulation *sim);
void oracle_check_settled(const Simulation *sim);
void oracle_finish(const Simulation *sim);

/* oracle-unreliable.c: the same for what arrives on UC. */
/* @n is the number of the message for which the request was posted. */
void oracle_unreliable_received(End *end, uint32_t n, const PvrdmaCqe *cqe);
void oracle_unreliable_finish(const End *sender);

#endif
