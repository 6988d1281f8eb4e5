#include "simulations/real/servers.h"

#include <glob.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "simulations/real/sandbox.h"

/* Redis logs each write before it replies, so cutting the log short is a failover to a replica that
 * had got only so far. */
#define REDIS_LOG "/run/appendonlydir/appendonly.aof.1.incr.aof"

enum { MARK_SIZE = 16 };

static void start_redis(struct servers *servers)
{
    if (!servers->redis && servers->scenario->has_redis)
        servers->redis = sandbox_spawn(&(struct launch){
            WORDS("redis-server", "--bind", SERVERS_HOST, "--protected-mode", "no", "--save", "",
                  "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"),
            .log = "redis"});
}

static void mark_redis(struct servers *servers)
{
    struct stat log;
    struct buf *marks = &servers->marks;
    if (stat(REDIS_LOG, &log) == 0 &&
        (!marks->len || bytes_get(marks->data + marks->len - 8, 8) != (uint64_t)log.st_size)) {
        bytes_add(marks, 8, (uint64_t)clock_now_ms());
        bytes_add(marks, 8, (uint64_t)log.st_size);
    }
}

static bool rewind_redis(struct servers *servers, int64_t kept_ms, struct error *error)
{
    struct buf *marks = &servers->marks;
    sandbox_kill(&servers->redis, SIGKILL);
    while (marks->len && (int64_t)bytes_get(marks->data + marks->len - MARK_SIZE, 8) > kept_ms)
        marks->len -= MARK_SIZE;
    if (truncate(REDIS_LOG, marks->len ? (off_t)bytes_get(marks->data + marks->len - 8, 8) : 0))
        return error_system(error, "cannot cut Redis's log short; it takes Redis 7 or later");
    start_redis(servers);
    return true;
}

static void start_postgres(struct servers *servers)
{
    char *program = file_path(servers->postgres_bin, "postgres");
    if (!servers->postgres)
        servers->postgres = sandbox_spawn(
            &(struct launch){WORDS(program, "-D", "postgres", "-h", SERVERS_HOST, "-k", "", "-c",
                                   "fsync=off", "-c", "shared_buffers=32MB", "-c",
                                   "max_connections=500", "-c", "dynamic_shared_memory_type=mmap"),
                             .log = "postgres", .shuns_root = true});
    free(program);
}

static bool create_postgres(struct servers *servers, struct error *error)
{
    glob_t found;
    if (glob("/usr/lib/postgresql/*/bin", 0, NULL, &found) != 0)
        return error_set(error, "--real needs a PostgreSQL server in /usr/lib/postgresql");
    servers->postgres_bin = str_copy(str_from(found.gl_pathv[found.gl_pathc - 1]));
    globfree(&found);

    char *program = file_path(servers->postgres_bin, "initdb");
    bool ok = sandbox_run(&(struct launch){WORDS(program, "-D", "postgres", "-U", "sentinel", "-A",
                                                 "trust", "-E", "UTF8", "--no-sync"),
                                           .log = "initdb", .shuns_root = true},
                          error) &&
              file_replace("/run/postgres/pg_hba.conf", STR("host all all all trust\n"), error);
    free(program);
    return ok;
}

/* A request's X-Flow picks its backend, and the response's X-Node names the node that it went to.
 * Only a request that no node has seen is tried again. */
static bool start_balancer(struct servers *servers, struct error *error)
{
    const struct scenario *scenario = servers->scenario;
    struct buf config = {0};
    buf_printf(&config,
               "global\n maxconn 400\n nbthread 1\n"
               "defaults\n mode http\n timeout connect 1s\n timeout client 1d\n timeout server 1d\n"
               " retries 3\n option redispatch 1\n option httpchk GET /readyz\n"
               "frontend callers\n bind " SERVERS_HOST ":%d\n use_backend %%[req.hdr(x-flow)]\n"
               " http-after-response set-header X-Node %%s\n"
               "backend health\n",
               BALANCER_PORT);
    for (size_t n = 1; n <= scenario->node_count; n++)
        buf_printf(&config,
                   " server n%zu " NODE_HOST
                   ":8080 check inter 200ms downinter 50ms fall 2 rise 1\n",
                   n, n);
    for (size_t i = 0; i < scenario->flow_count; i++) {
        buf_printf(&config, "backend flow%zu\n balance %s\n hash-type consistent\n", i,
                   scenario->flows[i].sticky ? "hdr(x-key)" : "roundrobin");
        for (size_t n = 1; n <= scenario->node_count; n++)
            if (scenario->flows[i].nodes & node_bit(n - 1))
                buf_printf(&config, " server n%zu " NODE_HOST ":8080 track health/n%zu\n", n, n, n);
    }
    bool ok = file_replace("/run/haproxy.cfg", buf_str(&config), error);
    buf_free(&config);
    if (ok)
        servers->balancer = sandbox_spawn(
            &(struct launch){WORDS("haproxy", "-db", "-f", "haproxy.cfg"), .log = "haproxy"});
    return ok;
}

/* One word to a line. */
static void write_command(const struct servers *servers, size_t n, struct buf *out)
{
    const struct scenario *scenario = servers->scenario;
    buf_printf(out,
               "nsenter\n--net=/run/netns/n%zu\n%s\nnode\n--name=n%zu\n--state-dir=n%zu\n"
               "--listen=" NODE_HOST ":8080\n--admin=" NODE_HOST ":" ADMIN_PORT "\n"
               "--policies=policies.yaml\n--no-auth\n--postgres=" POSTGRES_URL "\n"
               "--shutdown-delay=500ms\n--min-nodes=%u\n--redis-timeout=%" PRId64 "ms\n",
               n, servers->sentinel, n, n, n, n, MAX(scenario->min_nodes, 1),
               scenario->redis_timeout_ms);
    if (scenario->has_redis)
        buf_printf(out, "--redis=redis://" SERVERS_HOST ":" REDIS_PORT "\n");
    if (!scenario->has_gossip)
        return;
    buf_printf(out, "--gossip=" NODE_HOST ":7946\n--cluster-secret=" ADMIN_TOKEN "\n--join=", n);
    for (size_t peer = 1; peer <= scenario->node_count; peer++)
        buf_printf(out, NODE_HOST "%c", peer, peer < scenario->node_count ? ',' : '\n');
}

static void start_node(struct servers *servers, size_t index)
{
    struct node_process *node = &servers->nodes[index];
    node->starts_again = node->is_leaving;
    if (node->pid)
        return;
    struct buf command = {0};
    write_command(servers, index + 1, &command);
    const char *words[32] = {0};
    char *rest = command.data;
    for (size_t i = 0; *rest; i++)
        words[i] = strsep(&rest, "\n");
    node->pid = sandbox_spawn(
        &(struct launch){words, node_name(index).text, "SENTINEL_ADMIN_TOKEN=" ADMIN_TOKEN, false});
    buf_free(&command);
}

static bool reap_node(struct servers *servers, size_t index, int options, struct error *error)
{
    struct node_process *node = &servers->nodes[index];
    int status;
    if (!node->pid || waitpid(node->pid, &status, options) <= 0)
        return true;
    /* SIGTERM kills one that has not got as far as handling it. */
    bool is_proper = node->is_leaving && (status == 0 || status == SIGTERM);
    node->pid = 0;
    node->is_leaving = false;
    if (node->starts_again)
        start_node(servers, index);
    return is_proper || sandbox_blame(node_name(index).text, "ended badly", error);
}

static bool strike_node(struct servers *servers, size_t index, enum fault_kind kind,
                        struct error *error)
{
    struct node_process *node = &servers->nodes[index];
    if (kind == FAULT_CRASH) {
        sandbox_kill(&node->pid, SIGKILL);
        *node = (struct node_process){0};
    }
    if (kind == FAULT_LEAVE || kind == FAULT_RESTART) {
        if (node->pid && !node->is_leaving)
            kill(node->pid, SIGTERM);
        node->is_leaving = node->pid;
        node->starts_again = false;
    }
    if (node->pid && (kind == FAULT_LEAVE || kind == FAULT_RESTART || kind == FAULT_RESUME))
        kill(-node->pid, SIGCONT);
    if (kind == FAULT_START || kind == FAULT_RESTART)
        start_node(servers, index);
    /* One that is restarting must get there first, so that there is a process to pause. */
    if (kind == FAULT_PAUSE && node->starts_again && !reap_node(servers, index, 0, error))
        return false;
    if (kind == FAULT_PAUSE && node->pid && !node->is_leaving)
        kill(-node->pid, SIGSTOP);
    return true;
}

bool servers_strike(struct servers *servers, const struct fault *fault, struct error *error)
{
    if (fault->kind == FAULT_REDIS_STOP)
        sandbox_kill(&servers->redis, SIGKILL);
    else if (fault->kind == FAULT_REDIS_START)
        start_redis(servers);
    else if (fault->kind == FAULT_REDIS_EMPTY)
        return rewind_redis(servers, 0, error);
    else if (fault->kind == FAULT_REDIS_REWIND)
        return rewind_redis(servers, clock_now_ms() - fault->amount, error);
    else if (fault->kind == FAULT_POSTGRES_STOP)
        sandbox_kill(&servers->postgres, SIGQUIT);
    else if (fault->kind == FAULT_POSTGRES_START)
        start_postgres(servers);
    for (size_t i = 0; i < servers->scenario->node_count; i++)
        if ((fault->nodes & node_bit(i)) && !strike_node(servers, i, fault->kind, error))
            return false;
    return true;
}

static bool is_well(pid_t *pid, const char *log, struct error *error)
{
    if (!*pid || waitpid(*pid, NULL, WNOHANG) == 0)
        return true;
    *pid = 0;
    return sandbox_blame(log, "ended", error);
}

bool servers_tend(struct servers *servers, struct error *error)
{
    mark_redis(servers);
    for (size_t i = 0; i < servers->scenario->node_count; i++)
        if (!reap_node(servers, i, WNOHANG, error))
            return false;
    return is_well(&servers->redis, "redis", error) &&
           is_well(&servers->postgres, "postgres", error) &&
           is_well(&servers->balancer, "haproxy", error);
}

static bool find_sentinel(struct servers *servers, struct error *error)
{
    char *self = realpath("/proc/self/exe", NULL);
    if (!self)
        return error_system(error, "cannot find this program's folder");
    *strrchr(self, '/') = '\0';
    servers->sentinel = file_path(self, "sentinel");
    free(self);
    return access(servers->sentinel, X_OK) == 0 ||
           error_system(error, "--real needs %s", servers->sentinel);
}

bool servers_open(struct servers *servers, const struct scenario *scenario, struct error *error)
{
    *servers = (struct servers){.scenario = scenario};
    if (!find_sentinel(servers, error) || !create_postgres(servers, error) ||
        !file_replace("/run/policies.yaml", buf_str(&scenario->policy_text), error))
        return false;
    start_postgres(servers);
    start_redis(servers);
    for (size_t i = 0; i < scenario->founders; i++)
        start_node(servers, i);
    return start_balancer(servers, error);
}

void servers_close(struct servers *servers)
{
    for (size_t i = 0; i < NODES_MAX; i++)
        sandbox_kill(&servers->nodes[i].pid, SIGKILL);
    sandbox_kill(&servers->balancer, SIGKILL);
    sandbox_kill(&servers->redis, SIGKILL);
    sandbox_kill(&servers->postgres, SIGQUIT);
    free(servers->sentinel);
    free(servers->postgres_bin);
    buf_free(&servers->marks);
}
