#include "simulations/real/network.h"

#include "base/file.h"
#include "simulations/real/sandbox.h"

/* Frees the script. */
static bool run_script(const char *const *words, struct buf *script, struct error *error)
{
    bool ok = file_replace("/run/script", buf_str(script), error) &&
              sandbox_run(&(struct launch){.words = words, .log = words[0]}, error);
    buf_free(script);
    return ok;
}

bool network_build(size_t node_count, struct error *error)
{
    struct buf script = {0};
    buf_printf(&script, "link set lo up\naddress add " SERVERS_HOST " dev lo\n");
    for (size_t n = 1; n <= node_count; n++)
        buf_printf(&script,
                   "netns add n%zu\nlink add n%zu up type veth peer name eth0 netns n%zu\n"
                   "address add 10.77.%zu.1/24 dev n%zu\n",
                   n, n, n, n, n);
    bool ok = run_script(WORDS("ip", "-batch", "/run/script"), &script, error);

    for (size_t n = 1; ok && n <= node_count; n++) {
        struct buf name = {0};
        buf_printf(&name, "--net=/run/netns/n%zu", n);
        buf_printf(&script,
                   "link set lo up\nlink set eth0 up\naddress add " NODE_HOST "/24 dev eth0\n"
                   "route add default via 10.77.%zu.1\n",
                   n, n);
        ok = run_script(WORDS("nsenter", name.data, "ip", "-batch", "/run/script"), &script, error);
        buf_free(&name);
    }
    return ok;
}

bool network_impose(const struct situation *situation, size_t node_count, struct error *error)
{
    struct buf script = {0};
    buf_printf(&script,
               "flush ruleset\nadd table ip faults\n"
               "add chain ip faults gossip { type filter hook forward priority 0; }\n"
               "add chain ip faults calls { type filter hook input priority 0; }\n"
               "add chain ip faults replies { type filter hook postrouting priority 0; }\n");
    if (situation->loss_percent)
        buf_printf(&script, "add rule ip faults gossip numgen random mod 100 <= %d drop\n",
                   (int)situation->loss_percent - 1);
    for (size_t from = 0; from < node_count; from++) {
        for (size_t to = 0; to < node_count; to++)
            if (situation->unreachable[from] & node_bit(to))
                buf_printf(&script, "add rule ip faults gossip iifname n%zu oifname n%zu drop\n",
                           from + 1, to + 1);
        if (situation->redis_silent || (situation->redis_cut & node_bit(from)))
            buf_printf(&script,
                       "add rule ip faults calls iifname n%zu tcp dport " REDIS_PORT " drop\n"
                       "add rule ip faults replies oifname n%zu tcp sport " REDIS_PORT " drop\n",
                       from + 1, from + 1);
    }
    return run_script(WORDS("nft", "-f", "/run/script"), &script, error);
}
