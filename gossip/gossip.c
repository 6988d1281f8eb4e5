#include <assert.h>
#include <sodium.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/mem.h"
#include "gossip/core.h"

enum { GOODBYES_MAX = 32 }; /* those who get one tell the rest */

void gossip_renew(struct gossip *gossip)
{
    gossip->self.instance = rng_next(&gossip->rng) | 1;
    seal_renew(&gossip->seal, gossip->self.instance);
    merge_announce(gossip, gossip->self.incarnation);
}

struct gossip *gossip_new(const struct gossip_options *options, int64_t now_ms)
{
    assert(member_text_is_valid(str_from(options->name), GOSSIP_NAME_MAX));
    assert(member_text_is_valid(str_from(options->address), GOSSIP_ADDRESS_MAX));
    struct gossip *gossip = mem_alloc(sizeof *gossip);
    (void)snprintf(gossip->self.name, sizeof gossip->self.name, "%s", options->name);
    member_set_address(&gossip->self, str_from(options->address));
    gossip->self.state = MEMBER_ALIVE;
    /* This usually outbids an earlier process of the same name at once. If its clock was ahead,
     * it takes a refutation. */
    gossip->self.incarnation = (uint64_t)MAX(now_ms, 0);
    gossip->seal.keys = *options->keys;
    gossip->rng.state = options->seed;
    gossip->send = options->send;
    gossip->send_context = options->context;
    list_init(&gossip->gone);
    list_init(&gossip->watched);
    for (size_t i = 0; i < NEWS_SENDS_MAX; i++)
        list_init(&gossip->news[i]);
    gossip_renew(gossip);
    return gossip;
}

void gossip_free(struct gossip *gossip)
{
    if (!gossip)
        return;
    struct peer *peer;
    for (size_t cursor = 0; (peer = map_next(&gossip->peers, &cursor));)
        free(peer);
    map_free(&gossip->peers);
    free(gossip->contact.seeds);
    seal_free(&gossip->seal);
    sodium_memzero(&gossip->seal.keys, sizeof gossip->seal.keys);
    free(gossip);
}

void gossip_observe(struct gossip *gossip, gossip_observer_fn *observer, void *context)
{
    gossip->observer = observer;
    gossip->observer_context = context;
}

/* When there is nothing to do, beats stop; so the first one after a lull comes at once. */
static int64_t next_beat_ms(const struct gossip *gossip)
{
    bool has_work = gossip->news_count || gossip->self_sends || !list_is_empty(&gossip->watched);
    return has_work ? gossip->beat_ms : CLOCK_NEVER;
}

int64_t gossip_deadline_ms(const struct gossip *gossip)
{
    if (gossip->self.state == MEMBER_LEFT)
        return CLOCK_NEVER;
    int64_t contact_ms = MIN(gossip->contact.redial_ms, gossip->contact.sync_ms);
    int64_t beat_ms = next_beat_ms(gossip);
    return MIN(MIN(gossip->probe.due_ms, contact_ms), beat_ms);
}

void gossip_tick(struct gossip *gossip, int64_t now_ms)
{
    if (gossip->self.state == MEMBER_LEFT)
        return;
    probe_tick(gossip, now_ms);
    contact_tick(gossip, now_ms);
    if (now_ms >= next_beat_ms(gossip)) {
        gossip->beat_ms = now_ms + BEAT_MS;
        probe_beat(gossip, now_ms);
        news_beat(gossip);
    }
}

void gossip_set_keys(struct gossip *gossip, const struct seal_keys *keys)
{
    gossip->seal.keys = *keys;
}

void gossip_set_meta(struct gossip *gossip, struct str meta, bool is_news)
{
    assert(meta.len <= GOSSIP_META_MAX);
    if (meta.len)
        memcpy(gossip->self.meta, meta.data, meta.len);
    gossip->self.meta_len = (uint8_t)meta.len;
    if (is_news)
        merge_announce(gossip, gossip->self.incarnation);
}

void gossip_forget(struct gossip *gossip, struct str name, int64_t now_ms)
{
    if (!member_text_is_valid(name, GOSSIP_NAME_MAX) ||
        str_equal(name, str_from(gossip->self.name)))
        return;
    struct peer *peer = peers_obtain(gossip, name, now_ms);
    if (peer && !member_is_live(&peer->member)) {
        news_add(gossip, peer);
        peers_settle(gossip, peer, MEMBER_FORGOTTEN, now_ms);
    }
}

void gossip_leave(struct gossip *gossip)
{
    gossip->self.state = MEMBER_LEFT;
    gossip->self.incarnation++;
    for (size_t i = 0; i < MIN(gossip->ring_len, GOODBYES_MAX); i++)
        send_kind(gossip, recipient_of(gossip->ring[i]), WIRE__KIND__NEWS);
}

const struct member *gossip_find(const struct gossip *gossip, struct str name, int64_t now_ms)
{
    const struct peer *peer = peers_find(gossip, name);
    return peer && peer_is_listed(peer, now_ms) ? &peer->member : NULL;
}

struct gossip_status gossip_status(const struct gossip *gossip)
{
    return (struct gossip_status){
        .self = &gossip->self,
        .live = gossip->ring_len + 1,
        .slowdown = gossip->probe.slowdown,
        .rival = gossip->rival.redials_left ? gossip->rival.address : NULL,
        .counters = &gossip->counters,
    };
}
