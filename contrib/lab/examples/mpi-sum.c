/*
 * A first MPI program: add up an array across all ranks, and check the sums
 *
 *     mpicc -o mpi-sum mpi-sum.c
 *     pvrdma-lab mpirun -n 2 -- ./mpi-sum
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include <mpi.h>
#include <stdio.h>

#define COUNT (1 << 18)

int main(int argc, char **argv)
{
    static int mine[COUNT], sums[COUNT];
    char host[MPI_MAX_PROCESSOR_NAME];
    int rank, size, length, wrong = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Get_processor_name(host, &length);

    for (int i = 0; i < COUNT; i++) {
        mine[i] = i + rank;
    }
    MPI_Allreduce(mine, sums, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) {
        wrong += sums[i] != size * i + size * (size - 1) / 2;
    }
    printf("rank %d of %d on %s: %d wrong sums\n", rank, size, host, wrong);

    MPI_Finalize();
    return wrong != 0;
}
