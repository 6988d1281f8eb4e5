/* The judge's accounts of each counter: what Redis must hold at least and at most, and what each
 * node has spent and seen. Times are since the Unix epoch, on Redis's clock unless they say not. */
#pragma once

#include "base/list.h"
#include "simulations/history.h"
#include "simulations/spending.h"
#include "simulations/traffic.h"

/* One node's dealings with one counter. */
struct account {
    struct book *book;
    size_t node;
    struct account *next; /* of the book */
    struct spending own;  /* without Redis, on the node's clock */
    struct span seen;     /* the part of the book's `shared` that it certainly knows of */
    unsigned crashes;     /* of the node, when it last saw; what it saw may not survive one */
    struct list debtor;   /* in `books.debtors` while it has debts */
    struct debt {
        int64_t at_ms;
        uint64_t amount;
        bool may_be_lost; /* paid, perhaps, to a Redis that then lost its data */
    } * debts;            /* fallback spending that may not have been charged to Redis yet */
    size_t debt_count;
};

struct book {
    struct buf name; /* "CLIENT:LIMIT" and any ":KEY" */
    struct timing timing;
    struct arrival example; /* a check that it applies to */
    uint64_t size;          /* the largest that a check has had */
    struct spending shared; /* admitted by Redis, each at its earliest moment */
    struct spending least;  /* certainly in Redis, likewise */
    struct spending most;   /* perhaps in Redis, each at its latest moment */
    uint64_t in_flight;
    struct account *accounts;
};

struct books {
    const struct history *history;
    struct map by_name;
    struct list debtors;
    struct buf name;
};

void books_init(struct books *books, const struct history *history);
void books_free(struct books *books);

/* Each finds it, or makes it. */
struct book *books_open(struct books *books, const struct check_charge *charge,
                        const struct arrival *example);
struct account *book_account(struct book *book, size_t node);
/* Notes a charge that Redis made, or may have, by `latest_ms`. */
void book_add_possible(struct book *book, int64_t latest_ms, uint64_t amount);
/* Notes spending in fallback, which the node must charge to Redis. */
void books_add_debt(struct books *books, struct account *account, struct debt debt);
/* Takes the debts of nodes that have recovered by now as paid. */
void books_collect(struct books *books, struct book *book, int64_t now_ms);
/* Call before the history learns of the fault. */
void books_foresee(struct books *books, const struct fault *fault, int64_t now_ms);
