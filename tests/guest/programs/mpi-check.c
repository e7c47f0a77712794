/*
 * Check the data of MPI's messages, collectives and one-sided operations.
 * Rank 0 prints a line for each group, with the wrong values of all ranks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Counts are of 64-bit words. */
#define LARGE (1 << 19)
#define BLOCK (1 << 13)
#define WORD MPI_UINT64_T
#define WORLD MPI_COMM_WORLD
#define INCREMENTS 10
#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))

static int rank, ranks;
static uint64_t out[LARGE], in[LARGE];
static long wrong;

/* A word that depends on who sent it, in which step, and where it lies. */
static uint64_t pattern(int sender, int step, int index)
{
    return (((uint64_t)sender << 56) + ((uint64_t)step << 32) + index + 1) *
           UINT64_C(0x9e3779b97f4a7c15);
}

static uint64_t pattern_sum(int step, int index)
{
    uint64_t sum = 0;

    for (int sender = 0; sender < ranks; sender++) {
        sum += pattern(sender, step, index);
    }
    return sum;
}

static void fill(uint64_t *words, int count, int step)
{
    for (int i = 0; i < count; i++) {
        words[i] = pattern(rank, step, i);
    }
}

static void expect(const uint64_t *words, int count, int sender, int step)
{
    for (int i = 0; i < count; i++) {
        wrong += words[i] != pattern(sender, step, i);
    }
}

static void expect_sums(const uint64_t *words, int count, int step)
{
    for (int i = 0; i < count; i++) {
        wrong += words[i] != pattern_sum(step, i);
    }
}

static uint64_t *block(uint64_t *words, int number)
{
    return words + (size_t)number * BLOCK;
}

static int ahead(int distance)
{
    return (rank + ranks + distance) % ranks;
}

/* Each rank sends to each other, from eager sizes to 4 MiB. */
static void check_messages(void)
{
    static const int counts[] = { 1, 127, 1025, 32769, LARGE };
    int step = 0;

    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        for (int distance = 1; distance < ranks; distance++) {
            fill(out, counts[i], ++step);
            MPI_Sendrecv(out, counts[i], WORD, ahead(distance), 0,
                         in, counts[i], WORD, ahead(-distance), 0,
                         WORLD, MPI_STATUS_IGNORE);
            expect(in, counts[i], ahead(-distance), step);
        }
    }
}

static void check_collectives(void)
{
    enum { BCAST = 100, ALLREDUCE, ALLGATHER, ALLTOALL };

    for (int root = 0; root < ranks; root++) {
        fill(in, BLOCK, BCAST);
        MPI_Bcast(in, BLOCK, WORD, root, WORLD);
        expect(in, BLOCK, root, BCAST);
    }

    fill(out, BLOCK, ALLREDUCE);
    MPI_Allreduce(out, in, BLOCK, WORD, MPI_SUM, WORLD);
    expect_sums(in, BLOCK, ALLREDUCE);

    fill(out, BLOCK, ALLGATHER);
    MPI_Allgather(out, BLOCK, WORD, in, BLOCK, WORD, WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        expect(block(in, peer), BLOCK, peer, ALLGATHER);
        fill(block(out, peer), BLOCK, ALLTOALL + peer);
    }

    MPI_Alltoall(out, BLOCK, WORD, in, BLOCK, WORD, WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        expect(block(in, peer), BLOCK, peer, ALLTOALL + rank);
    }
}

static MPI_Win open_window(uint64_t *words, int count)
{
    MPI_Win window;

    for (int i = 0; i < count; i++) {
        words[i] = 0;
    }
    MPI_Win_create(words, (MPI_Aint)(count * sizeof(*words)), sizeof(*words),
                   MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    return window;
}

static void check_one_sided(void)
{
    enum { PUT = 200, ACCUMULATE };
    MPI_Win window = open_window(in, 2 * BLOCK);

    fill(out, BLOCK, PUT);
    MPI_Put(out, BLOCK, WORD, ahead(1), 0, BLOCK, WORD, window);
    MPI_Win_fence(0, window);
    expect(in, BLOCK, ahead(-1), PUT);

    MPI_Get(out, BLOCK, WORD, ahead(-1), 0, BLOCK, WORD, window);
    MPI_Win_fence(0, window);
    expect(out, BLOCK, ahead(-2), PUT);

    fill(out, BLOCK, ACCUMULATE);
    MPI_Accumulate(out, BLOCK, WORD, 0, BLOCK, BLOCK, WORD, MPI_SUM, window);
    MPI_Win_fence(0, window);
    if (rank == 0) {
        expect_sums(block(in, 1), BLOCK, ACCUMULATE);
    }
    MPI_Win_free(&window);
}

/* All draw tickets from one counter, and race to claim one word. */
static void check_atomics(void)
{
    enum { COUNTER, CLAIM, WORDS };
    enum { TICKETS, WINS, RESULTS };
    const uint64_t one = 1, unclaimed = 0;
    const uint64_t drawn = (uint64_t)ranks * INCREMENTS;
    uint64_t old, mine[RESULTS] = { 0 }, all[RESULTS];
    MPI_Win window = open_window(in, WORDS);

    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    for (int i = 0; i < INCREMENTS; i++) {
        MPI_Fetch_and_op(&one, &old, WORD, 0, COUNTER, MPI_SUM, window);
        MPI_Win_flush(0, window);
        mine[TICKETS] += old;
    }
    MPI_Compare_and_swap(&one, &unclaimed, &old, WORD, 0, CLAIM, window);
    MPI_Win_unlock(0, window);
    mine[WINS] = old == unclaimed;

    MPI_Allreduce(mine, all, RESULTS, WORD, MPI_SUM, WORLD);
    MPI_Win_free(&window);
    wrong += all[TICKETS] != drawn * (drawn - 1) / 2;
    wrong += all[WINS] != 1;
    wrong += rank == 0 && in[COUNTER] != drawn;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } groups[] = {
        { "messages", check_messages },
        { "collectives", check_collectives },
        { "one-sided", check_one_sided },
        { "atomics", check_atomics },
    };
    char host[MPI_MAX_PROCESSOR_NAME];
    int length, status = EXIT_SUCCESS;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (ranks < 2 || ranks > LARGE / BLOCK) {
        fprintf(stderr, "mpi-check needs 2 to %d ranks\n", LARGE / BLOCK);
        MPI_Abort(WORLD, EXIT_FAILURE);
    }
    MPI_Get_processor_name(host, &length);
    printf("rank %d of %d on %s\n", rank, ranks, host);

    for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
        long total;

        wrong = 0;
        groups[i].run();
        MPI_Allreduce(&wrong, &total, 1, MPI_LONG, MPI_SUM, WORLD);
        if (rank == 0) {
            printf("%s: %ld wrong\n", groups[i].name, total);
            fflush(stdout);
        }
        if (total) {
            status = EXIT_FAILURE;
        }
    }
    MPI_Finalize();
    return status;
}
