/*
 * Sends a subnet administration MAD on QP 1 through Linux's ib_umad, and prints
 * the response.  Both are in hexadecimal:
 *
 *   sa-request GID_INDEX GID MAD
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <glib.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>

#define MAD_SIZE 256
#define TIMEOUT_MS 10000

int main(int argc, char **argv)
{
    int port = umad_open_port(NULL, 0);
    int agent = umad_register(port, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION,
                              0, NULL);
    g_autofree struct ib_user_mad *umad = g_malloc0(umad_size() + MAD_SIZE);
    uint8_t *mad = umad_get_mad(umad);
    int length = MAD_SIZE;

    g_assert_true(argc == 4 && strlen(argv[3]) / 2 == MAD_SIZE);
    g_assert_cmpint(agent, >=, 0);
    for (size_t i = 0; i < MAD_SIZE; i++) {
        mad[i] = g_ascii_xdigit_value(argv[3][2 * i]) << 4 |
                 g_ascii_xdigit_value(argv[3][2 * i + 1]);
    }
    umad_set_addr(umad, 0, 1, 0, (int)UMAD_QKEY);
    umad->addr.grh_present = 1;
    umad->addr.gid_index = g_ascii_strtoull(argv[1], NULL, 0);
    umad->addr.hop_limit = 1;
    g_assert_cmpint(inet_pton(AF_INET6, argv[2], umad->addr.gid), ==, 1);

    g_assert_cmpint(umad_send(port, agent, umad, length, 0, 0), ==, 0);
    g_assert_cmpint(umad_recv(port, umad, &length, TIMEOUT_MS), ==, agent);
    g_assert_cmpint(umad_status(umad), ==, 0);
    for (int i = 0; i < length; i++) {
        printf("%02x", mad[i]);
    }
    printf("\n");
    return 0;
}
