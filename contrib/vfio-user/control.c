/*
 * Getting and setting the properties of a running server.
 *
 * A request is NAME or NAME=VALUE, and a zero byte.  The answer is a JSON
 * object, with "return" or "error", and then the connection ends.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include <sys/socket.h>
#include <unistd.h>

#include "server.h"

#define MAX_REQUEST (8 * RDMA_KIB)
#define ANSWER_SECONDS 30

/* The oldest gives way, so that clients that hang lock nobody out. */
void control_begin(Server *server, int fd)
{
    unsigned slot = server->next_control++ % SERVER_MAX_CONTROLS;

    stream_close(&server->controls[slot].stream);
    stream_open(&server->controls[slot].stream, fd);
}

static void put_answer(Connection *connection, const char *request)
{
    g_autoptr(json_object) answer = json_object_new_object();
    g_autoptr(GError) error = NULL;
    json_object *value = NULL;
    const char *text;

    if (strchr(request, '=')) {
        property_set(connection->server, request, &error);
    } else {
        value = property_get(connection->server, request, &error);
    }
    json_object_object_add(answer, error ? "error" : "return",
                           error ? json_object_new_string(error->message)
                                 : value);
    text = json_object_to_json_string_ext(answer, JSON_C_TO_STRING_PLAIN);
    stream_put(&connection->stream, text, strlen(text));
}

/* Returns whether more of the request may come. */
static bool read_request(Connection *connection)
{
    Stream *stream = &connection->stream;
    bool open = stream_receive(stream);
    size_t len = stream_unread(stream);
    const char *request = (const char *)stream_peek(stream, len);

    if (!request || !memchr(request, 0, len)) {
        return open && len < MAX_REQUEST;
    }
    put_answer(connection, request);
    stream_pause(stream, true);
    return false;
}

void control_ready(void *opaque)
{
    Connection *connection = opaque;
    Stream *stream = &connection->stream;

    if (stream->paused || !read_request(connection)) {
        stream_flush(stream);
        if (!stream_unsent(stream)) {
            stream_close(stream);
        }
    }
}

bool control_ask(const char *dir, const char *request, json_object **answer,
                 GError **error)
{
    const struct timeval patience = { .tv_sec = ANSWER_SECONDS };
    int fd = directory_connect(dir, CHANNEL_CONTROL, error);
    g_autoptr(json_object) reply = NULL;
    json_object *member;

    if (fd < 0) {
        return false;
    }
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    send(fd, request, strlen(request) + 1, MSG_NOSIGNAL);
    reply = json_object_from_fd(fd);
    close(fd);
    if (json_object_object_get_ex(reply, "return", &member)) {
        *answer = json_object_get(member);
        return true;
    }
    member = json_object_object_get(reply, "error");
    g_set_error_literal(error, RDMA_ERROR, EIO, json_object_get_string(member)
                        ?: "the server does not answer");
    return false;
}
