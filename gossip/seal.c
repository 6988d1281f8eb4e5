#include "gossip/seal.h"

#include <assert.h>
#include <sodium.h>

#include "base/bytes.h"
#include "base/mem.h"

#define MAGIC_AND_VERSION STR("SG\x01")

enum {
    CLUSTER_AT = 3,
    FROM_AT = 7,
    TO_AT = 15,
    COUNT_AT = 23,
    HEADER_SIZE = 31,
    SECRET_LEN_MIN = 16,
    SECRET_VARIETY_MIN = 8,
    /* A packet that some 450 later ones overtook counts as replayed. That is more than the burst
     * which carries a full table of members, so no part of a table is always the one dropped. */
    WINDOW_WORDS = 8,
};

static_assert(HEADER_SIZE - FROM_AT == crypto_aead_xchacha20poly1305_ietf_NPUBBYTES, "the nonce");
static_assert(HEADER_SIZE + crypto_aead_xchacha20poly1305_ietf_ABYTES == SEAL_OVERHEAD, "the tag");

struct sender {
    uint64_t instance;
    uint64_t newest_word;        /* the highest count, over 64 */
    uint64_t seen[WINDOW_WORDS]; /* a ring, with a bit for each count */
};

static bool secret_is_weak(struct str secret)
{
    bool seen[UINT8_MAX + 1] = {0};
    size_t variety = 0;
    for (size_t i = 0; i < secret.len; i++) {
        variety += !seen[(uint8_t)secret.data[i]];
        seen[(uint8_t)secret.data[i]] = true;
    }
    return secret.len < SECRET_LEN_MIN || variety < SECRET_VARIETY_MIN;
}

static bool add_key(struct seal_keys *keys, const char *cluster, struct str secret,
                    struct error *error)
{
    if (keys->count == SEAL_SECRETS_MAX)
        return error_set(error, "there are more than %d cluster secrets", SEAL_SECRETS_MAX);
    if (secret_is_weak(secret))
        return error_set(error,
                         "cluster secret %zu is weak: it needs %d characters, %d of them "
                         "different. Make one with `openssl rand -base64 32`",
                         keys->count + 1, SECRET_LEN_MIN, SECRET_VARIETY_MIN);

    static const char purpose[] = "sentinel gossip";
    crypto_generichash_state hash;
    crypto_generichash_init(&hash, NULL, 0, sizeof keys->keys[0]);
    crypto_generichash_update(&hash, (const uint8_t *)purpose, sizeof purpose);
    crypto_generichash_update(&hash, (const uint8_t *)cluster, strlen(cluster) + 1);
    crypto_generichash_update(&hash, (const uint8_t *)secret.data, secret.len);
    crypto_generichash_final(&hash, keys->keys[keys->count++], sizeof keys->keys[0]);
    return true;
}

bool seal_keys_derive(struct seal_keys *keys, const char *cluster, struct str secrets,
                      struct error *error)
{
    if (sodium_init() < 0)
        return error_set(error, "cannot start libsodium");
    *keys = (struct seal_keys){.cluster = (uint32_t)hash_stable(str_from(cluster))};

    for (secrets = str_skip_bom(secrets); secrets.len;) {
        for (struct str line = str_split(&secrets, '\n'); line.len;) {
            struct str secret = str_trim(str_split(&line, ','));
            if (secret.len && !add_key(keys, cluster, secret, error))
                return false;
        }
    }
    return keys->count || error_set(error, "the cluster secret is empty");
}

const char *seal_verdict_name(enum seal_verdict verdict)
{
    static const char *const names[SEAL_VERDICT_COUNT] = {
        [SEAL_FRESH] = "fresh",       [SEAL_KNOCK] = "knock",   [SEAL_STALE] = "stale",
        [SEAL_REPLAYED] = "replayed", [SEAL_OWN] = "own",       [SEAL_TRUNCATED] = "truncated",
        [SEAL_FOREIGN] = "foreign",   [SEAL_FORGED] = "forged", [SEAL_MALFORMED] = "malformed",
    };
    return names[verdict];
}

size_t seal_wrap(struct seal *seal, uint64_t to, struct str payload, char packet[SEAL_PACKET_MAX])
{
    assert(payload.len <= SEAL_PAYLOAD_MAX);
    memcpy(packet, MAGIC_AND_VERSION.data, CLUSTER_AT);
    bytes_put(packet + CLUSTER_AT, 4, seal->keys.cluster);
    bytes_put(packet + FROM_AT, 8, seal->instance);
    bytes_put(packet + TO_AT, 8, to);
    bytes_put(packet + COUNT_AT, 8, ++seal->sent);

    uint8_t *bytes = (uint8_t *)packet;
    crypto_aead_xchacha20poly1305_ietf_encrypt(bytes + HEADER_SIZE, NULL,
                                               (const uint8_t *)payload.data, payload.len, bytes,
                                               FROM_AT, NULL, bytes + FROM_AT, seal->keys.keys[0]);
    return payload.len + SEAL_OVERHEAD;
}

static bool decrypt(const struct seal_keys *keys, struct str packet, uint8_t *payload)
{
    const uint8_t *bytes = (const uint8_t *)packet.data;
    for (size_t i = 0; i < keys->count; i++)
        if (crypto_aead_xchacha20poly1305_ietf_decrypt(payload, NULL, NULL, bytes + HEADER_SIZE,
                                                       packet.len - HEADER_SIZE, bytes, FROM_AT,
                                                       bytes + FROM_AT, keys->keys[i]) == 0)
            return true;
    return false;
}

/* Notes the count, and tells whether it is new. */
static bool see_count(struct seal *seal, uint64_t from, uint64_t count)
{
    struct sender *sender = map_get(&seal->senders, (struct str){(char *)&from, sizeof from});
    if (!sender) {
        sender = mem_alloc(sizeof *sender);
        sender->instance = from;
        map_put(&seal->senders, (struct str){(char *)&sender->instance, sizeof from}, sender);
    }
    uint64_t word = count / 64;
    for (uint64_t i = 0; i < WINDOW_WORDS && word > sender->newest_word + i; i++)
        sender->seen[(word - i) % WINDOW_WORDS] = 0;
    sender->newest_word = MAX(sender->newest_word, word);

    uint64_t bit = UINT64_C(1) << count % 64;
    if (sender->newest_word - word >= WINDOW_WORDS || (sender->seen[word % WINDOW_WORDS] & bit))
        return false;
    sender->seen[word % WINDOW_WORDS] |= bit;
    return true;
}

enum seal_verdict seal_open(struct seal *seal, struct str packet, struct seal_opened *opened)
{
    assert(!seal_is_full(seal));
    if (packet.len < SEAL_OVERHEAD)
        return SEAL_TRUNCATED;
    if (packet.len > SEAL_PACKET_MAX || !str_starts_with(packet, MAGIC_AND_VERSION) ||
        bytes_get(packet.data + CLUSTER_AT, 4) != seal->keys.cluster)
        return SEAL_FOREIGN;
    if (!decrypt(&seal->keys, packet, opened->payload))
        return SEAL_FORGED;

    opened->len = packet.len - SEAL_OVERHEAD;
    opened->from = bytes_get(packet.data + FROM_AT, 8);
    if (opened->from == seal->instance)
        return SEAL_OWN;
    if (!see_count(seal, opened->from, bytes_get(packet.data + COUNT_AT, 8)))
        return SEAL_REPLAYED;
    uint64_t to = bytes_get(packet.data + TO_AT, 8);
    if (to == seal->instance)
        return SEAL_FRESH;
    return to ? SEAL_STALE : SEAL_KNOCK;
}

void seal_renew(struct seal *seal, uint64_t instance)
{
    assert(instance);
    seal_free(seal);
    seal->instance = instance;
}

void seal_free(struct seal *seal)
{
    struct sender *sender;
    for (size_t cursor = 0; (sender = map_next(&seal->senders, &cursor));)
        free(sender);
    map_free(&seal->senders);
}
