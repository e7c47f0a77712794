/*
 * mpi-bench: time ping-pong and allreduce between two ranks.  Rank 0 reads
 *
 *   NUMBER ping-pong|allreduce BYTES SECONDS
 *
 * and prints "answer NUMBER MICROSECONDS ROUNDS".  The time is that of one
 * allreduce, or of one way of a ping-pong.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_BYTES (1 << 20)
#define MOST_VALUES (MOST_BYTES / sizeof(double))
#define NAP_US 50000

typedef struct Request {
    long number;
    bool reduce;
    /* The number of doubles.  None ends the job. */
    int values;
    double seconds;
} Request;

static double source[MOST_VALUES];
static double target[MOST_VALUES];
static int rank;

static double seconds_now(void)
{
    return MPI_Wtime();
}

static void fail(const char *why)
{
    fprintf(stderr, "mpi-bench: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static Request read_request(void)
{
    char number[20], operation[20], bytes[20], seconds[30];
    Request r = { 0 };
    size_t values;

    if (scanf("%19s %19s %19s %29s", number, operation, bytes, seconds) != 4) {
        return r;
    }
    values = (size_t)strtod(bytes, NULL) / sizeof(double);
    if (!values || values > MOST_VALUES) {
        fail("the size is out of range");
    }
    r.number = (long)strtod(number, NULL);
    r.reduce = !strcmp(operation, "allreduce");
    r.values = (int)values;
    r.seconds = strtod(seconds, NULL);
    return r;
}

/* MPI's own waits spin, which would slow the job that is being measured. */
static Request next_request(void)
{
    Request r = { 0 };
    int arrived = 0;

    if (rank == 0) {
        r = read_request();
        MPI_Send(&r, sizeof(r), MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        return r;
    }
    while (!arrived) {
        usleep(NAP_US);
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
    }
    MPI_Recv(&r, sizeof(r), MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return r;
}

static void one_round(const Request *r)
{
    if (r->reduce) {
        MPI_Allreduce(source, target, r->values, MPI_DOUBLE, MPI_SUM,
                      MPI_COMM_WORLD);
        return;
    }
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            MPI_Send(source, r->values, MPI_DOUBLE, !rank, 1, MPI_COMM_WORLD);
        } else {
            MPI_Recv(target, r->values, MPI_DOUBLE, !rank, 1, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        }
    }
}

static double value_of(const Request *r, int owner, int index)
{
    return (double)(r->number + index) * (owner + 1);
}

static void check_target(const Request *r)
{
    for (int i = 0; i < r->values; i++) {
        if (target[i] != value_of(r, !rank, i) + (r->reduce ? source[i] : 0)) {
            fail("wrong data arrived");
        }
    }
}

static void serve(const Request *r)
{
    double elapsed = 0;
    long rounds = 0;
    double start;

    for (int i = 0; i < r->values; i++) {
        source[i] = value_of(r, rank, i);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    start = seconds_now();
    /* The batches grow, so that agreeing on the end costs next to nothing. */
    while (elapsed < r->seconds) {
        for (long end = rounds + rounds / 2 + 4; rounds < end; rounds++) {
            one_round(r);
        }
        elapsed = seconds_now() - start;
        MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    check_target(r);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("answer %ld %g %ld\n", r->number,
               elapsed * 1e6 / (double)rounds / (r->reduce ? 1 : 2), rounds);
    }
}

int main(int argc, char **argv)
{
    int ranks;

    setlinebuf(stdout);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) {
        fail("it needs two ranks");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("ready\n");
    }
    for (Request r = next_request(); r.values; r = next_request()) {
        serve(&r);
    }
    MPI_Finalize();
    return 0;
}
