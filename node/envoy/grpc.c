/* ShouldRateLimit over gRPC. */
#include "node/envoy/routes.h"
#include "node/envoy/service.h"
#include "node/grpc/services.h"

static bool read_descriptor(struct question *question, const Rls__Descriptor *asked,
                            struct error *error)
{
    struct descriptor_entry *entries = question_add(question, asked->n_entries, error);
    if (!entries)
        return false;
    for (size_t i = 0; i < asked->n_entries; i++)
        entries[i] = (struct descriptor_entry){grpc_text(asked->entries[i]->key),
                                               grpc_text(asked->entries[i]->value)};
    struct descriptor *descriptor = &question->descriptors[question->count - 1];
    descriptor->has_own_hits = asked->hits_addend != NULL;
    descriptor->hits = asked->hits_addend ? asked->hits_addend->value : 0;
    descriptor->refund = asked->is_negative_hits;
    return !asked->limit || question_override(question, asked->limit->requests_per_unit,
                                              (uint64_t)asked->limit->unit, error);
}

static bool read_question(struct question *question, const struct grpc_request *request,
                          struct error *error)
{
    const Rls__Request *asked = request->message;
    question->domain = grpc_text(asked->domain);
    question->hits = asked->hits_addend;
    question->arrived_us = request->arrived_us;
    question->deadline_ms = request->deadline_ms;
    question->count = question->entry_count = 0;
    for (size_t i = 0; i < asked->n_descriptors; i++)
        if (!read_descriptor(question, asked->descriptors[i], error))
            return false;
    return true;
}

static void reply(void *call, const Rls__Response *response)
{
    grpc_reply(call, &response->base);
}

void envoy_should_rate_limit(void *node, const struct grpc_request *request, struct grpc_call *call)
{
    const struct identity *who = services_admit(node, request, call);
    if (!who)
        return;
    struct question question;
    struct error error;
    int status = 400;
    if (read_question(&question, request, &error)) {
        struct inquiry *inquiry = grpc_scratch(call, inquiry_size(&question));
        *inquiry = (struct inquiry){.answered = reply, .context = call};
        status = inquiry_start(inquiry, node, who, &question, &error);
    }
    if (status != GATE_ACCEPTED)
        services_fail(call, status, &error);
}
