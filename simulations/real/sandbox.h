/* Private namespaces, and processes within them.
 *
 * Nothing needs cleaning up, so nothing can be left behind, even by SIGKILL. The sandbox's first
 * process dies with the one that made it; the kernel then kills the rest; and their networks and
 * files (a tmpfs on /run) go with the last of them. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/str.h"

/* Returns in a child process, within new process, mount, network and IPC namespaces, and a user
 * namespace too unless it is root. The calling process waits, and exits as that child does. */
bool sandbox_enter(struct error *error);

struct launch {
    const char *const *words;
    const char *log;      /* its output is appended to /run/LOG.log */
    const char *variable; /* NAME=VALUE, its only one but for PATH; may be NULL */
    bool shuns_root;      /* it gets a user namespace in which it is an ordinary user */
};

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* It leads a process group. One that cannot be run exits with 127, and its log says why. */
pid_t sandbox_spawn(const struct launch *launch);
/* Runs it to its end. */
bool sandbox_run(const struct launch *launch, struct error *error);
/* Sends the signal to its group, waits for it to exit, and zeroes `*pid`, unless that is 0. */
void sandbox_kill(pid_t *pid, int signal);
/* Sets the error to "LOG WHAT" and the end of that log. Returns false. */
bool sandbox_blame(const char *log, const char *what, struct error *error);
