/*
 * SPDX-License-Identifier: GPL-2.0-or-later
 *
 * verbs-cases: the verbs that no stock program checks. Run a group with -r.
 *
 * /stock needs the stock provider, and /ours our own. /like-rxe passes with
 * ours, and on rxe.
 */

#include "verbs-cases.h"

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_datagram_cases();
    add_error_cases();
    add_event_cases();
    add_piece_cases();
    add_posting_cases();
    add_process_cases();
    add_query_cases();
    add_refusal_cases();
    add_region_cases();
    add_resize_cases();
    add_transfer_cases();
    return g_test_run();
}
