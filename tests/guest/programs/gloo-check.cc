/*
 * Check the data of Gloo's collectives, on its ibverbs transport:
 *
 *   gloo-check RANK SIZE GID_INDEX FOLDER
 *
 * The ranks find each other through FOLDER, which is empty and shared.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/broadcast_one_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

static const int COUNT = 1 << 17;
static const int ROUNDS = 3;

static std::shared_ptr<gloo::rendezvous::Context> context;
static std::vector<uint64_t> words(COUNT);

static uint64_t pattern(uint64_t rank, uint64_t round, uint64_t index)
{
    return ((rank << 56) + (round << 32) + index + 1) * 0x9e3779b97f4a7c15;
}

/* Each rank must end with the sum of what the first "senders" began with. */
template <typename Collective>
static long check(const char *name, int senders)
{
    static Collective collective(context, { words.data() }, COUNT);
    long wrong = 0;

    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < COUNT; i++) {
            words[i] = pattern(context->rank, round, i);
        }
        collective.run();
        for (int i = 0; i < COUNT; i++) {
            uint64_t sum = 0;

            for (int rank = 0; rank < senders; rank++) {
                sum += pattern(rank, round, i);
            }
            wrong += words[i] != sum;
        }
    }
    std::cout << name << ": " << wrong << " wrong" << std::endl;
    return wrong;
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        std::cerr << "usage: gloo-check RANK SIZE GID_INDEX FOLDER\n";
        return 2;
    }
    int size = std::stoi(argv[2]);
    auto device = gloo::transport::ibverbs::CreateDevice(
        { "", 1, std::stoi(argv[3]) });
    gloo::rendezvous::FileStore store(argv[4]);
    long wrong = 0;

    context = std::make_shared<gloo::rendezvous::Context>(std::stoi(argv[1]),
                                                          size);
    context->connectFullMesh(store, device);
    wrong += check<gloo::AllreduceRingChunked<uint64_t>>("ring", size);
    wrong += check<gloo::AllreduceHalvingDoubling<uint64_t>>("halving", size);
    wrong += check<gloo::BroadcastOneToAll<uint64_t>>("broadcast", 1);

    /*
     * A collective returns before its last sends complete, and its destructor
     * aborts if one has not. So wait for all ranks, and run no destructor.
     */
    store.set(std::string("done") + argv[1], { '!' });
    for (int rank = 0; rank < size; rank++) {
        store.wait({ "done" + std::to_string(rank) });
    }
    std::_Exit(wrong != 0);
}
