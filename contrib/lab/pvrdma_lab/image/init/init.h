/*
 * Process 1 of a lab guest
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#ifndef LAB_INIT_H
#define LAB_INIT_H

/* Print @what and errno on the console, and end the guest. */
_Noreturn void die(const char *what);

/* Serve the host's requests on the virtio-serial port @port, for ever. */
_Noreturn void agent_serve(int port);

#endif
