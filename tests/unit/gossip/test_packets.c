#include "base/buf.h"
#include "proto/gossip.pb-c.h"
#include "tests/unit/gossip/network.h"
#include "tests/unit/unit.h"

#define NEW_SECRET "another secret for the rotation"

static struct seal_keys derive(const char *cluster, const char *secrets)
{
    struct seal_keys keys;
    assert_true(seal_keys_derive(&keys, cluster, str_from(secrets), &(struct error){0}));
    return keys;
}

static void keep_last(void *context, size_t from, const char *to, struct str packet)
{
    struct buf *kept = context;
    if (from == 1 && strcmp(to, "a0") == 0) {
        kept->len = 0;
        buf_add(kept, packet);
    }
}

/* A packet that host 1 sent to host 0, which has had it. */
static struct buf capture(struct network *network)
{
    struct buf kept = {0};
    network->tap = keep_last;
    network->tap_context = &kept;
    while (!kept.len)
        network_run(network, 1000);
    network->tap = NULL;
    network_run(network, 100);
    return kept;
}

/* Hands the host a packet, and returns how it was counted. */
static enum seal_verdict deliver(struct network *network, size_t host, struct str packet)
{
    const struct gossip_counters before = *network_counters(network, host);
    gossip_receive(network->hosts[host].gossip, "a60", packet, network->now_ms);
    const struct gossip_counters *after = network_counters(network, host);
    enum seal_verdict verdict = 0;
    while (after->packets_received[verdict] == before.packets_received[verdict])
        assert_true(++verdict < SEAL_VERDICT_COUNT);
    if (verdict > SEAL_STALE)
        assert_int_equal(after->packets_sent, before.packets_sent);
    return verdict;
}

/* Sends host 0 a payload from a holder of the secret. */
static enum seal_verdict deliver_sealed(struct network *network, struct seal *seal,
                                        struct str payload)
{
    char packet[SEAL_PACKET_MAX];
    uint64_t to = gossip_status(network->hosts[0].gossip).self->instance;
    return deliver(network, 0, (struct str){packet, seal_wrap(seal, to, payload, packet)});
}

static Wire__Record record(const char *name, uint64_t instance)
{
    Wire__Record made = WIRE__RECORD__INIT;
    made.name = (char *)name;
    made.address = (char *)"a60";
    made.instance = instance;
    made.incarnation = 1;
    made.state = MEMBER_ALIVE;
    return made;
}

static struct str pack(Wire__Kind kind, Wire__Record *sender, Wire__Record *news)
{
    static uint8_t payload[SEAL_PAYLOAD_MAX];
    Wire__Packet packet = WIRE__PACKET__INIT;
    packet.kind = kind;
    packet.sender = sender;
    packet.news = &news;
    packet.n_news = news != NULL;
    return (struct str){(char *)payload, wire__packet__pack(&packet, payload)};
}

TEST(a_packet_that_is_altered_or_cut_anywhere_is_dropped)
{
    struct network *network = network_new(2, 1);
    struct buf packet = capture(network);
    for (size_t i = 0; i < packet.len; i++) {
        assert_int_equal(deliver(network, 0, (struct str){packet.data, i}),
                         i < SEAL_OVERHEAD ? SEAL_TRUNCATED : SEAL_FORGED);
        packet.data[i] ^= 1;
        assert_int_equal(deliver(network, 0, buf_str(&packet)), i < 7 ? SEAL_FOREIGN : SEAL_FORGED);
        packet.data[i] ^= 1;
    }
    assert_null(memmem(packet.data, packet.len, "n1\x12", 3));
    buf_free(&packet);
    network_free(network);
}

TEST(a_replay_fails_at_once_later_elsewhere_and_after_a_restart)
{
    struct network *network = network_new(3, 1);
    struct buf packet = capture(network);
    assert_int_equal(deliver(network, 0, buf_str(&packet)), SEAL_REPLAYED);
    assert_int_equal(deliver(network, 1, buf_str(&packet)), SEAL_OWN);
    assert_int_equal(deliver(network, 2, buf_str(&packet)), SEAL_STALE);

    network_run(network, 60000);
    network_kill(network, 1);
    network_run(network, 2 * (int64_t)GOSSIP_LISTED_MS);
    assert_int_equal(deliver(network, 0, buf_str(&packet)), SEAL_REPLAYED);

    network_start(network, 0, 0);
    assert_int_equal(deliver(network, 0, buf_str(&packet)), SEAL_STALE);
    assert_int_equal(deliver(network, 0, buf_str(&packet)), SEAL_REPLAYED);
    assert_int_equal(network_live(network, 0), 1);
    buf_free(&packet);
    network_free(network);
}

TEST(hundreds_of_packets_may_overtake_one_but_none_is_fresh_twice)
{
    struct seal sender = {.keys = derive("test", NETWORK_SECRET), .instance = 1};
    struct seal receiver = {.keys = sender.keys, .instance = 2};
    static char packets[1024][SEAL_PACKET_MAX]; /* by count */
    for (size_t count = 1; count < 1024; count++)
        seal_wrap(&sender, 2, STR(""), packets[count]);
    struct seal_opened opened;
    assert_int_equal(seal_open(&receiver, (struct str){packets[1], SEAL_OVERHEAD}, &opened),
                     SEAL_FRESH);
    for (size_t count = 1023; count; count--) {
        const struct str packet = {packets[count], SEAL_OVERHEAD};
        assert_int_equal(seal_open(&receiver, packet, &opened),
                         count >= 512 ? SEAL_FRESH : SEAL_REPLAYED);
        assert_int_equal(seal_open(&receiver, packet, &opened), SEAL_REPLAYED);
    }
    seal_free(&receiver);
}

TEST(too_many_senders_renew_the_instance_and_open_no_replay)
{
    struct network *network = network_new(2, 1);
    struct buf packet = capture(network);
    for (uint64_t instance = 1; instance <= SEAL_SENDERS_MAX; instance++)
        deliver_sealed(network, &(struct seal){.keys = network->keys, .instance = instance},
                       STR(""));
    assert_int_equal(deliver(network, 0, buf_str(&packet)), SEAL_STALE);
    network_run(network, 20000);
    assert_int_equal(network_view(network, 1, 0)->instance,
                     gossip_status(network->hosts[0].gossip).self->instance);
    assert_int_equal(network_counters(network, 1)->deaths, 0);
    buf_free(&packet);
    network_free(network);
}

TEST(another_cluster_or_secret_stays_out)
{
    struct network *network = network_new(1, 1);
    network->keys = derive("other", NETWORK_SECRET);
    network_start(network, 1, 1);
    network->keys = derive("test", NEW_SECRET);
    network_start(network, 2, 2);
    network_join(network, 1, 0);
    network_join(network, 2, 0);
    network_run(network, 5000);
    network_await_live(network, 1, 0);
    assert_true(network_counters(network, 0)->packets_received[SEAL_FOREIGN] > 0);
    assert_true(network_counters(network, 0)->packets_received[SEAL_FORGED] > 0);
    assert_int_equal(network_counters(network, 0)->packets_sent, 0);
    network_free(network);
}

TEST(secrets_rotate_without_a_lost_packet)
{
    const char *const steps[] = {NETWORK_SECRET "," NEW_SECRET, NEW_SECRET "," NETWORK_SECRET,
                                 NEW_SECRET};
    struct network *network = network_new(3, 1);
    for (size_t step = 0; step < COUNT_OF(steps); step++) {
        const struct seal_keys keys = derive("test", steps[step]);
        for (size_t host = 0; host < 3; host++) {
            gossip_set_keys(network->hosts[host].gossip, &keys);
            network_run(network, 5000);
        }
    }
    for (size_t host = 0; host < 3; host++)
        assert_int_equal(network_counters(network, host)->packets_received[SEAL_FORGED], 0);
    struct seal old = {.keys = network->keys, .instance = 1};
    assert_int_equal(deliver_sealed(network, &old, STR("")), SEAL_FORGED);
    network_free(network);
}

TEST(secrets_are_read_as_people_save_them_and_weak_ones_refused)
{
    const struct seal_keys clean = derive("test", NETWORK_SECRET "," NEW_SECRET);
    const struct seal_keys saved =
        derive("test", "\xef\xbb\xbf" NETWORK_SECRET " \r\n\r\n" NEW_SECRET "\r\n");
    assert_int_equal(saved.count, 2);
    assert_memory_equal(clean.keys, saved.keys, sizeof clean.keys);

    const char *const cases[][2] = {
        {" \n", "empty"},
        {"hunter2", "secret 1 is weak"},
        {NEW_SECRET ",abababababababababababababababab", "secret 2 is weak"},
        {NEW_SECRET "," NEW_SECRET "," NEW_SECRET "," NEW_SECRET "," NEW_SECRET, "more than 4"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct seal_keys keys;
        struct error error;
        assert_false(seal_keys_derive(&keys, "test", str_from(cases[i][0]), &error));
        assert_non_null(strstr(error.message, cases[i][1]));
    }
}

TEST(one_bad_record_spoils_the_whole_packet)
{
    struct network *network = network_new(1, 1);
    struct seal seal = {.keys = network->keys, .instance = 7};
    Wire__Record sender = record("n60", 7);
    Wire__Record bad[] = {record("", 8),    record("n\n61", 8), record("n61", 8),
                          record("n61", 8), record("n61", 8),   record("n61", 8)};
    bad[2].address = (char *)"";
    bad[3].state = MEMBER_FORGOTTEN + 1;
    bad[4].incarnation = UINT64_MAX;
    bad[5].meta = (ProtobufCBinaryData){GOSSIP_META_MAX + 1, (uint8_t[GOSSIP_META_MAX + 1]){0}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(deliver_sealed(network, &seal, pack(WIRE__KIND__PING, &sender, &bad[i])),
                         SEAL_MALFORMED);
    assert_int_equal(deliver_sealed(network, &seal, pack(WIRE__KIND__RELAY, &sender, NULL)),
                     SEAL_MALFORMED);
    assert_int_equal(network_live(network, 0), 1);

    assert_int_equal(deliver_sealed(network, &seal, pack(WIRE__KIND__PING, &sender, NULL)),
                     SEAL_FRESH);
    assert_int_equal(network_live(network, 0), 2);
    network_free(network);
}

TEST(damaged_payloads_from_a_holder_of_the_secret_do_no_harm)
{
    struct network *network = network_new(3, 1);
    struct seal seal = {.keys = network->keys, .instance = 7};
    Wire__Record sender = record("n60", 7);
    Wire__Record news = record("n1", 8);
    for (unsigned i = 0; i < 20000; i++) {
        news.state = i % (MEMBER_FORGOTTEN + 1);
        struct str payload = pack((Wire__Kind)(1 + i % WIRE__KIND__SYNC), &sender, &news);
        ((char *)payload.data)[rng_below(&network->rng, payload.len)] =
            (char)rng_next(&network->rng);
        deliver_sealed(network, &seal, payload);
    }
    assert_in_range(network_counters(network, 0)->packets_received[SEAL_MALFORMED], 1000, 19000);
    network_run(network, 10000);
    assert_int_equal(network_view(network, 0, 1)->state, MEMBER_ALIVE);
    network_free(network);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_packet_that_is_altered_or_cut_anywhere_is_dropped),
        cmocka_unit_test(a_replay_fails_at_once_later_elsewhere_and_after_a_restart),
        cmocka_unit_test(hundreds_of_packets_may_overtake_one_but_none_is_fresh_twice),
        cmocka_unit_test(too_many_senders_renew_the_instance_and_open_no_replay),
        cmocka_unit_test(another_cluster_or_secret_stays_out),
        cmocka_unit_test(secrets_rotate_without_a_lost_packet),
        cmocka_unit_test(secrets_are_read_as_people_save_them_and_weak_ones_refused),
        cmocka_unit_test(one_bad_record_spoils_the_whole_packet),
        cmocka_unit_test(damaged_payloads_from_a_holder_of_the_secret_do_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
