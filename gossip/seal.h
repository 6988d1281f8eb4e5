/* The envelope of a gossip packet: encrypted, authenticated and replay-proof, with no clock.
 *
 *     "SG" | version (1 byte) | cluster (4) | from (8) | to (8) | count (8) | ciphertext | tag (16)
 *
 * The cipher is XChaCha20-Poly1305. `from`, `to` and `count` are its nonce, and all that precedes
 * them is authenticated too. Each process draws a random *instance* number and counts the packets
 * that it sends. A packet is fresh if it is addressed to the receiver's instance, which rules out
 * all that was sent before the receiver started or to another node, and if the receiver has not yet
 * seen that count from that sender. */
#pragma once

#include "base/error.h"
#include "base/map.h"

enum {
    SEAL_PACKET_MAX = 1400,
    SEAL_OVERHEAD = 47,
    SEAL_PAYLOAD_MAX = SEAL_PACKET_MAX - SEAL_OVERHEAD,
    SEAL_SECRETS_MAX = 4,
    SEAL_SENDERS_MAX = 16384,
};

struct seal_keys {
    uint32_t cluster; /* a hash of its name */
    size_t count;
    unsigned char keys[SEAL_SECRETS_MAX][32]; /* the first seals, and any opens */
};

/* Derives the cluster's keys from secrets separated by commas or line ends. Weak ones are refused,
 * and never quoted. */
bool seal_keys_derive(struct seal_keys *keys, const char *cluster, struct str secrets,
                      struct error *error);

struct seal {
    struct seal_keys keys;
    uint64_t instance; /* never 0 */
    uint64_t sent;
    struct map senders; /* by instance: which counts have been seen */
};

enum seal_verdict {
    SEAL_FRESH,
    SEAL_KNOCK,     /* authentic, from a sender that does not know this instance yet */
    SEAL_STALE,     /* authentic, but for another instance: an earlier process, or another node */
    SEAL_REPLAYED,  /* or duplicated by the network */
    SEAL_OWN,       /* this node dialled itself */
    SEAL_TRUNCATED, /* too short to be a packet; one cut later than that seems forged */
    SEAL_FOREIGN,   /* of another protocol, version or cluster */
    SEAL_FORGED,    /* or sealed with a secret that this node lacks */
    SEAL_MALFORMED, /* fresh, but its payload is not valid: for the caller to find */
    SEAL_VERDICT_COUNT,
};

const char *seal_verdict_name(enum seal_verdict verdict);

/* Writes the packet and returns its length. `to` is 0 for a knock. */
size_t seal_wrap(struct seal *seal, uint64_t to, struct str payload, char packet[SEAL_PACKET_MAX]);

struct seal_opened {
    uint64_t from;
    size_t len;
    uint8_t payload[SEAL_PAYLOAD_MAX];
};

/* Fills `opened` for the first three verdicts. Only a fresh payload may be acted on. */
enum seal_verdict seal_open(struct seal *seal, struct str packet, struct seal_opened *opened);

/* A sender's counts are kept for as long as this instance lasts, or its old packets would be fresh
 * again. So once this holds, the owner must call seal_renew() before it opens another packet. */
static inline bool seal_is_full(const struct seal *seal)
{
    return seal->senders.count >= SEAL_SENDERS_MAX;
}

/* Takes a new instance number, which makes every earlier packet stale. */
void seal_renew(struct seal *seal, uint64_t instance);
void seal_free(struct seal *seal);
