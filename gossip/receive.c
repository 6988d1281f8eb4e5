#include <stdalign.h>

#include "gossip/core.h"

/* Far from overflow, however often it is outbid. */
#define INCARNATION_MAX (UINT64_C(1) << 62)

/* Decoding takes its memory from the stack. Only a packet that no node would build can run out. */
struct arena {
    size_t used;
    alignas(max_align_t) char bytes[16 * 1024];
};

static void *arena_alloc(void *context, size_t size)
{
    struct arena *arena = context;
    if (size > sizeof arena->bytes - arena->used)
        return NULL;
    void *block = arena->bytes + arena->used;
    arena->used += (size + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
    return block;
}

static void arena_free(void *context, void *block)
{
    (void)context;
    (void)block;
}

static bool record_is_valid(const Wire__Record *record)
{
    /* An operator may forget a name that is all that anyone knows. */
    bool is_bare = record->state == MEMBER_FORGOTTEN && !*record->address;
    return member_text_is_valid(str_from(record->name), GOSSIP_NAME_MAX) &&
           (is_bare || member_text_is_valid(str_from(record->address), GOSSIP_ADDRESS_MAX)) &&
           record->state <= MEMBER_FORGOTTEN && record->meta.len <= GOSSIP_META_MAX &&
           record->incarnation < INCARNATION_MAX;
}

static bool packet_is_valid(const Wire__Packet *packet, uint64_t from)
{
    const Wire__Record *sender = packet->sender;
    if (packet->kind < WIRE__KIND__NEWS || packet->kind > WIRE__KIND__SYNC || !sender ||
        !record_is_valid(sender) || sender->instance != from ||
        (sender->state != MEMBER_ALIVE && sender->state != MEMBER_LEFT))
        return false;
    if (packet->subject ? !record_is_valid(packet->subject) : packet->kind == WIRE__KIND__RELAY)
        return false;
    if (*packet->origin && !member_text_is_valid(str_from(packet->origin), GOSSIP_NAME_MAX))
        return false;
    for (size_t i = 0; i < packet->n_news; i++)
        if (!record_is_valid(packet->news[i]))
            return false;
    return true;
}

/* A later version's fields are ignored, and must not be passed on: there may be no room. */
static void drop_unknown_fields(Wire__Record *record)
{
    if (record)
        record->base.n_unknown_fields = 0;
}

static void act(struct gossip *gossip, const Wire__Packet *packet, struct recipient sender,
                int64_t now_ms)
{
    struct str name = str_from(packet->sender->name);
    const struct peer *known = peers_find(gossip, name);
    bool is_new =
        !known || !member_is_live(&known->member) || known->member.instance != sender.instance;
    if (str_equal(name, str_from(gossip->self.name))) {
        contact_meet_rival(gossip, packet->sender);
        is_new = false;
    }

    merge_record(gossip, packet->sender, true, now_ms);
    for (size_t i = 0; i < packet->n_news; i++)
        merge_record(gossip, packet->news[i], false, now_ms);
    if (packet->subject && packet->kind != WIRE__KIND__RELAY)
        merge_record(gossip, packet->subject, packet->kind == WIRE__KIND__ACK, now_ms);

    /* Only now, since merging may have made room by dropping it. */
    sender.peer = peers_find(gossip, name);
    if (packet->kind == WIRE__KIND__WELCOME)
        contact_greet(gossip, sender, is_new, now_ms);
    else if (packet->kind == WIRE__KIND__SYNC)
        contact_answer_sync(gossip, packet, sender, now_ms);
    else if (packet->kind != WIRE__KIND__NEWS)
        probe_receive(gossip, packet, sender);
}

static bool decode_and_act(struct gossip *gossip, const struct seal_opened *opened,
                           struct recipient sender, int64_t now_ms)
{
    struct arena arena;
    arena.used = 0;
    ProtobufCAllocator allocator = {arena_alloc, arena_free, &arena};
    Wire__Packet *packet = wire__packet__unpack(&allocator, opened->len, opened->payload);
    if (!packet || !packet_is_valid(packet, opened->from))
        return false;
    drop_unknown_fields(packet->sender);
    drop_unknown_fields(packet->subject);
    act(gossip, packet, sender, now_ms);
    return true;
}

void gossip_receive(struct gossip *gossip, const char *from, struct str packet, int64_t now_ms)
{
    if (gossip->self.state == MEMBER_LEFT)
        return;
    if (seal_is_full(&gossip->seal))
        gossip_renew(gossip);

    struct seal_opened opened;
    enum seal_verdict verdict = seal_open(&gossip->seal, packet, &opened);
    if (verdict == SEAL_KNOCK || verdict == SEAL_STALE)
        send_kind(gossip, (struct recipient){from, opened.from, NULL}, WIRE__KIND__WELCOME);
    else if (verdict == SEAL_FRESH &&
             !decode_and_act(gossip, &opened, (struct recipient){from, opened.from, NULL}, now_ms))
        verdict = SEAL_MALFORMED;
    gossip->counters.packets_received[verdict]++;
    gossip->counters.bytes_received += packet.len;
}
