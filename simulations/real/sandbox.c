#include "simulations/real/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

enum { LOG_MAX = 64 * 1024 * 1024, LOG_TAIL = 400, EXIT_CANNOT_RUN = 127 };

static bool write_setting(const char *path, struct str text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool ok = fd >= 0 && file_write_all(fd, text);
    if (fd >= 0)
        close(fd);
    return ok;
}

/* Enters a user namespace in which this process has the user and group `id`. */
static bool become(unsigned id)
{
    char users[32];
    char groups[32];
    (void)snprintf(users, sizeof users, "%u %u 1", id, geteuid());
    (void)snprintf(groups, sizeof groups, "%u %u 1", id, getegid());
    return unshare(CLONE_NEWUSER) == 0 && write_setting("/proc/self/setgroups", STR("deny")) &&
           write_setting("/proc/self/uid_map", str_from(users)) &&
           write_setting("/proc/self/gid_map", str_from(groups));
}

/* Waiting for the child after an interrupt means that all is gone by the time this process is. */
static _Noreturn void outlive(pid_t child, const sigset_t *signals)
{
    int status = 0;
    int received = sigwaitinfo(signals, NULL);
    while (received < 0 || (received == SIGCHLD && waitpid(child, &status, WNOHANG) == 0))
        received = sigwaitinfo(signals, NULL);
    if (received != SIGCHLD) {
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        _exit(128 + received);
    }
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

bool sandbox_enter(struct error *error)
{
    if (geteuid() != 0 && !become(0))
        return error_system(error, "--real needs root, or leave to make a user namespace");
    if (unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC) != 0)
        return error_system(error, "--real cannot make its namespaces");

    sigset_t signals;
    sigset_t before;
    sigemptyset(&signals);
    const int awaited[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(awaited); i++)
        sigaddset(&signals, awaited[i]);
    sigprocmask(SIG_BLOCK, &signals, &before);
    pid_t child = fork();
    if (child > 0)
        outlive(child, &signals);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (child < 0)
        return error_system(error, "cannot fork");

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", "/run", "tmpfs", 0, "mode=0755") != 0 ||
        mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) != 0)
        return error_system(error, "--real cannot mount its own /run and /proc");
    return write_setting("/proc/sys/net/ipv4/ip_forward", STR("1")) ||
           error_system(error, "--real cannot route between its networks");
}

static struct buf log_path(const char *log)
{
    struct buf path = {0};
    buf_printf(&path, "/run/%s.log", log);
    return path;
}

static _Noreturn void execute(const struct launch *launch)
{
    int log = open(log_path(launch->log).data, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    struct buf path = {0};
    const char *inherited = getenv("PATH");
    buf_printf(&path, "PATH=%s:/usr/sbin:/sbin", inherited ? inherited : "/usr/bin:/bin");
    if (log >= 0 && nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
        dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 && chdir("/run") == 0 &&
        (!launch->shuns_root || become(1)) && clearenv() == 0 && putenv(path.data) == 0 &&
        (!launch->variable || putenv((char *)launch->variable) == 0))
        execvp(launch->words[0], (char *const *)launch->words);
    (void)fprintf(stderr, "cannot run %s: %s\n", launch->words[0], strerror(errno));
    _exit(EXIT_CANNOT_RUN);
}

pid_t sandbox_spawn(const struct launch *launch)
{
    pid_t pid = fork();
    if (pid < 0) {
        perror("fork");
        abort();
    }
    setpgid(pid, 0); /* in both, so that it holds whichever runs first */
    if (pid == 0)
        execute(launch);
    return pid;
}

bool sandbox_run(const struct launch *launch, struct error *error)
{
    int status = -1;
    waitpid(sandbox_spawn(launch), &status, 0);
    return status == 0 || sandbox_blame(launch->log, "failed", error);
}

void sandbox_kill(pid_t *pid, int signal)
{
    if (*pid && kill(-*pid, signal) == 0)
        waitpid(*pid, NULL, 0);
    *pid = 0;
}

bool sandbox_blame(const char *log, const char *what, struct error *error)
{
    struct buf path = log_path(log);
    struct buf text = {0};
    file_read(path.data, LOG_MAX, &text, error);
    struct str tail = str_trim(str_skip(buf_str(&text), text.len - MIN(text.len, LOG_TAIL)));
    error_set(error, "%s %s, and its log ends:\n%.*s", log, what, STR_ARG(tail));
    buf_free(&path);
    buf_free(&text);
    return false;
}
