/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * rdma-check: derive transfers from the seed, and check what they did.
 */

#include "rdma-check.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_GAP         (GUARD_SIZE + 64)
/* Payloads start anywhere in a page, so that short ones cross pages too. */
#define MAX_SKEW        4096
#define SMALLEST_MTU    256
#define GOLDEN_RATIO    UINT64_C(0x9e3779b97f4a7c15)

/* They differ, or a transfer that ran over would copy guard onto guard. */
static const uint8_t guard_byte[] = { [CLIENT] = 0xa5, [SERVER] = 0x5a };

const OpInfo op_info[OP_COUNT] = {
    [OP_SEND] = { "send", IBV_WR_SEND, IBV_WC_SEND, .is_send = true },
    [OP_SEND_IMM] = { "send-imm", IBV_WR_SEND_WITH_IMM, IBV_WC_SEND,
                      .is_send = true, .has_imm = true },
    [OP_WRITE] = { "write", IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE,
                   .has_imm = false },
    [OP_WRITE_IMM] = { "write-imm", IBV_WR_RDMA_WRITE_WITH_IMM,
                       IBV_WC_RDMA_WRITE, .has_imm = true },
    [OP_READ] = { "read", IBV_WR_RDMA_READ, IBV_WC_RDMA_READ,
                  .has_imm = false },
    [OP_CMP_SWAP] = { "cmp-swap", IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP,
                      .is_word = true, .is_atomic = true },
    [OP_FETCH_ADD] = { "fetch-add", IBV_WR_ATOMIC_FETCH_AND_ADD,
                       IBV_WC_FETCH_ADD, .is_word = true, .is_atomic = true },
    [OP_SEND_INV] = { "send-inv", IBV_WR_SEND_WITH_INV, IBV_WC_SEND,
                      .is_send = true },
    [OP_ATOMIC_WRITE] = { "atomic-write", IBV_WR_ATOMIC_WRITE,
                          IBV_WC_ATOMIC_WRITE, .is_word = true },
    /* A flush follows the write that gives it something to do. */
    [OP_FLUSH] = { "flush", IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE,
                   .has_imm = false },
};

/* SplitMix64. Unlike GRand, it costs nothing to seed for each transfer. */
static uint64_t next_random(uint64_t *state)
{
    uint64_t z = *state += GOLDEN_RATIO;

    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

static uint32_t random_between(uint64_t *state, uint32_t min, uint32_t max)
{
    return min + next_random(state) % ((uint64_t)max - min + 1);
}

/* Each transfer in flight has a slot of memory to itself. */
static uint64_t slot_size(const Plan *plan)
{
    uint64_t payload = MAX(plan->max_size, sizeof(uint64_t));
    uint64_t size = MAX_SKEW + payload + ((uint64_t)plan->sges + 1) * MAX_GAP;

    return (size + 63) / 64 * 64;
}

uint64_t plan_memory(const Plan *plan)
{
    return slot_size(plan) * plan->depth;
}

static const char *mode_problem(uint32_t modes, uint32_t ops)
{
    if (modes > ALL_MODES || (modes & MODE_WINDOWS) == MODE_WINDOWS) {
        return "this version of rdma-check does not know them";
    }
    if ((modes & MODE_UC) && (ops & ~UC_OPS)) {
        return "--uc has only send, send-imm, write and write-imm";
    }
    if ((modes & MODE_LOSSY) && !(modes & MODE_UC)) {
        return "--lossy needs --uc";
    }
    if ((modes & MODE_ZERO_BASED) && !(modes & MODE_WINDOWS_2)) {
        return "--zero-based needs --windows 2";
    }
    if ((ops & 1u << OP_SEND_INV) && !(modes & MODE_WINDOWS_2)) {
        return "send-inv needs --windows 2";
    }
    return NULL;
}

const char *plan_problem(const Plan *plan)
{
    if (!plan->ops || plan->ops > ALL_OPS) {
        return "--ops must name an operation";
    }
    if (plan->min_size > plan->max_size) {
        return "--size must give the smaller size first";
    }
    if (plan->depth < 1 || plan->depth > MAX_DEPTH) {
        return "--depth must be from 1 to " G_STRINGIFY(MAX_DEPTH);
    }
    if (plan->sges < 1 || plan->sges > MAX_SGES) {
        return "--sges must be from 1 to " G_STRINGIFY(MAX_SGES);
    }
    if (plan_memory(plan) > MAX_MEMORY) {
        return "--size times --depth, with guard bytes, must fit in 1 GiB";
    }
    return mode_problem(plan->modes, plan->ops);
}

/* The operations take turns, so that even a short run has them all. */
static Op choose_op(const Plan *plan, uint64_t number, uint64_t *state)
{
    Op enabled[OP_COUNT];
    uint32_t count = 0;

    for (int op = 0; op < OP_COUNT; op++) {
        if (plan->ops & 1u << op) {
            enabled[count++] = op;
        }
    }
    g_assert(count);
    return enabled[number < count ? number : next_random(state) % count];
}

/* Favours the lengths where faults hide: short ones, and packet edges. */
static uint32_t choose_length(const Plan *plan, uint64_t *state)
{
    uint32_t length = random_between(state, plan->min_size, plan->max_size);
    uint32_t mtu;

    switch (random_between(state, 0, 3)) {
    case 0:
        length >>= random_between(state, 0, g_bit_storage(plan->max_size));
        break;
    case 1:
        mtu = SMALLEST_MTU << random_between(state, 0, 4);
        length = MAX(length / mtu, 1) * mtu + random_between(state, 0, 2) - 1;
        break;
    default:
        break;
    }
    return CLAMP(length, plan->min_size, plan->max_size);
}

static void choose_layout(Transfer *t, Side side, const Plan *plan,
                          uint64_t *state)
{
    const OpInfo *op = &op_info[t->op];
    bool scattered = !op->is_word && (side == CLIENT || op->is_send);
    uint32_t count = scattered ? random_between(state, 1, plan->sges) : 1;
    Layout *layout = &t->layout[side];
    uint32_t left = t->length;
    uint32_t at;

    layout->start = t->number % plan->depth * slot_size(plan) +
                    random_between(state, 0, MAX_SKEW - sizeof(uint64_t));
    layout->count = MIN(count, left);
    at = layout->start + GUARD_SIZE;
    if (op->is_word) {
        at += -at % sizeof(uint64_t);
    }
    for (int i = 0; i < layout->count; i++) {
        /* No piece is empty: some adapters read a length of 0 as 2 GiB. */
        uint32_t later = layout->count - 1 - i;
        uint32_t length = later ? random_between(state, 1, left - later) : left;

        layout->pieces[i] = (Piece) { at, length };
        left -= length;
        at += length + random_between(state, GUARD_SIZE, MAX_GAP);
    }
    layout->end = at;
}

static void choose_window(Transfer *t, uint64_t *state)
{
    const Layout *layout = &t->layout[SERVER];
    /* Whole words keep atomics aligned. A window cannot be empty. */
    uint32_t lead = random_between(state, !layout->count, 2) * sizeof(uint64_t);

    t->target = layout->count ? layout->pieces[0].offset : layout->end;
    t->window.offset = t->target - lead;
    t->window.length = lead + (layout->count ? layout->pieces[0].length : 0);
}

static uint64_t random_state(uint64_t seed, uint64_t number)
{
    uint64_t state = next_random(&seed) ^ number;

    return next_random(&state);
}

void transfer_derive(Transfer *t, const Plan *plan, uint64_t number)
{
    uint64_t state = random_state(plan->seed, number);
    /* After a loss, each message must fit the receive of an earlier one. */
    bool alike = plan->modes & MODE_LOSSY;
    uint64_t round = number / plan->depth;
    uint64_t round_state = random_state(~plan->seed, round);
    uint64_t *shape = alike ? &round_state : &state;

    t->number = number;
    t->op = choose_op(plan, alike ? round : number, shape);
    t->length = op_info[t->op].is_word ? sizeof(uint64_t)
                                       : choose_length(plan, shape);
    t->imm = next_random(&state);
    t->pattern = next_random(&state);
    t->swap = next_random(&state);
    t->compare_add = next_random(&state);
    if (t->op == OP_CMP_SWAP) {
        /* Half of the comparisons match; the others miss by one bit. */
        uint32_t bit = random_between(&state, 0, 127);

        t->compare_add = t->pattern ^ (bit < 64 ? UINT64_C(1) << bit : 0);
    }
    choose_layout(t, CLIENT, plan, &state);
    choose_layout(t, SERVER, plan, &state);
    choose_window(t, &state);
}

static uint64_t atomic_result(const Transfer *t)
{
    if (t->op == OP_FETCH_ADD) {
        return t->pattern + t->compare_add;
    }
    return t->compare_add == t->pattern ? t->swap : t->pattern;
}

/* What @side's pieces hold, end to end, before or after the transfer. */
static void make_content(const Transfer *t, Side side, bool after,
                         uint64_t *words)
{
    bool is_atomic = op_info[t->op].is_atomic;
    Side destination = is_atomic || t->op == OP_READ ? CLIENT : SERVER;
    /* A destination starts with every bit wrong, so no byte can be missed. */
    uint64_t flip = side == destination && !after ? UINT64_MAX : 0;
    uint64_t state = t->pattern;

    if (is_atomic) {
        *words = side == SERVER && after ? atomic_result(t) : t->pattern ^ flip;
        return;
    }
    for (size_t i = 0; i * sizeof(*words) < t->length; i++) {
        uint64_t word = next_random(&state) ^ flip;

        words[i] = GUINT64_TO_LE(word);
    }
}

void transfer_prepare(const Transfer *t, Side side, uint8_t *memory,
                      uint64_t *scratch)
{
    const Layout *layout = &t->layout[side];
    const uint8_t *content = (const uint8_t *)scratch;
    uint32_t at = layout->start;

    make_content(t, side, false, scratch);
    for (int i = 0; i < layout->count; i++) {
        const Piece *piece = &layout->pieces[i];

        memset(memory + at, guard_byte[side], piece->offset - at);
        memcpy(memory + piece->offset, content, piece->length);
        content += piece->length;
        at = piece->offset + piece->length;
    }
    memset(memory + at, guard_byte[side], layout->end - at);
}

void transfer_report(const Transfer *t, const char *format, ...)
{
    g_autofree char *message = NULL;
    va_list args;

    va_start(args, format);
    message = g_strdup_vprintf(format, args);
    va_end(args);
    fprintf(stderr, "rdma-check: transfer %" PRIu64 " (%s, %u bytes): %s\n",
            t->number, op_info[t->op].name, t->length, message);
}

/* @position is the number of payload bytes that come before the guard. */
static bool verify_guard(const Transfer *t, Side side, const uint8_t *guard,
                         uint32_t length, uint32_t position)
{
    for (uint32_t i = 0; i < length; i++) {
        if (guard[i] != guard_byte[side]) {
            transfer_report(t, "a guard byte outside the buffer, next to "
                            "payload byte %u, was overwritten with 0x%02x",
                            position, guard[i]);
            return false;
        }
    }
    return true;
}

static bool verify_piece(const Transfer *t, const uint8_t *actual,
                         const uint8_t *expected, uint32_t length,
                         uint32_t position)
{
    uint32_t wrong = 0, first = 0;

    if (!memcmp(actual, expected, length)) {
        return true;
    }
    for (uint32_t i = 0; i < length; i++) {
        if (actual[i] != expected[i] && !wrong++) {
            first = i;
        }
    }
    transfer_report(t, "byte %u is 0x%02x, expected 0x%02x; %u of bytes %u to "
                    "%u are wrong", position + first, actual[first],
                    expected[first], wrong, position, position + length - 1);
    return false;
}

/* With no @content, it checks only the guards. */
static bool verify(const Transfer *t, Side side, const uint8_t *memory,
                   const uint8_t *content)
{
    const Layout *layout = &t->layout[side];
    uint32_t at = layout->start, position = 0;

    for (int i = 0; i < layout->count; i++) {
        const Piece *piece = &layout->pieces[i];

        if (!verify_guard(t, side, memory + at, piece->offset - at, position) ||
            (content && !verify_piece(t, memory + piece->offset,
                                      content + position, piece->length,
                                      position))) {
            return false;
        }
        position += piece->length;
        at = piece->offset + piece->length;
    }
    return verify_guard(t, side, memory + at, layout->end - at, position);
}

bool transfer_verify(const Transfer *t, Side side, const uint8_t *memory,
                     uint64_t *scratch)
{
    make_content(t, side, true, scratch);
    return verify(t, side, memory, (const uint8_t *)scratch);
}

uint32_t transfer_arrived(const Transfer *t, const uint8_t *memory,
                          uint64_t *scratch)
{
    const Layout *layout = &t->layout[SERVER];
    const uint8_t *content = (const uint8_t *)scratch;
    uint32_t position = 0;

    make_content(t, SERVER, true, scratch);
    for (int i = 0; i < layout->count; i++) {
        const Piece *piece = &layout->pieces[i];

        for (uint32_t at = 0; at < piece->length; at++, position++) {
            if (memory[piece->offset + at] != content[position]) {
                return position;
            }
        }
    }
    return position;
}

/*
 * A write may have placed its first packets, and nothing else. A receive's
 * buffer is undefined until it completes.
 */
bool transfer_verify_lost(const Transfer *t, const uint8_t *memory,
                          uint64_t *scratch)
{
    uint8_t *content = (uint8_t *)scratch;
    uint32_t placed;

    if (op_info[t->op].is_send) {
        return verify(t, SERVER, memory, NULL);
    }
    placed = transfer_arrived(t, memory, scratch);
    if (placed && (placed == t->length || placed % SMALLEST_MTU)) {
        transfer_report(t, "it did not complete, but %u bytes arrived", placed);
        return false;
    }
    for (uint32_t i = placed; i < t->length; i++) {
        content[i] ^= UINT8_MAX;
    }
    return verify(t, SERVER, memory, content);
}
