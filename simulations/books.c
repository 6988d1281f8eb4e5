#include "simulations/books.h"

#include "base/mem.h"

void books_init(struct books *books, const struct history *history)
{
    *books = (struct books){.history = history};
    list_init(&books->debtors);
}

void books_free(struct books *books)
{
    struct book *book;
    for (size_t cursor = 0; (book = map_next(&books->by_name, &cursor));) {
        for (struct account *account; (account = book->accounts); free(account)) {
            book->accounts = account->next;
            spending_clear(&account->own);
            free(account->debts);
        }
        spending_clear(&book->shared);
        spending_clear(&book->least);
        spending_clear(&book->most);
        buf_free(&book->name);
        free(book);
    }
    map_free(&books->by_name);
    buf_free(&books->name);
}

struct book *books_open(struct books *books, const struct check_charge *charge,
                        const struct arrival *example)
{
    books->name.len = 0;
    buf_add(&books->name, charge->limit->id);
    if (charge->key.len)
        buf_add_char(&books->name, ':');
    buf_add(&books->name, charge->key);
    struct book *book = map_get(&books->by_name, buf_str(&books->name));
    if (!book) {
        book = mem_alloc(sizeof *book);
        buf_printf(&book->name, "%.*s", STR_ARG(books->name));
        book->timing = timing_of(&charge->limit->rule, 0, &(int64_t){0});
        book->example = *example;
        map_put(&books->by_name, buf_str(&book->name), book);
    }
    book->size = MAX(book->size, charge->size);
    return book;
}

struct account *book_account(struct book *book, size_t node)
{
    struct account *account = book->accounts;
    while (account && account->node != node)
        account = account->next;
    if (!account) {
        account = mem_alloc(sizeof *account);
        *account = (struct account){.book = book, .node = node, .next = book->accounts};
        list_init(&account->debtor);
        book->accounts = account;
    }
    return account;
}

void book_add_possible(struct book *book, int64_t latest_ms, uint64_t amount)
{
    /* A slice is held from its latest charge, which may come at its very end. */
    int64_t width_ms = book->timing.width_ms;
    spending_add(&book->most, latest_ms - latest_ms % width_ms + width_ms - 1, amount);
}

/* A debt is sliced on its node's clock first. Where those slices and Redis's do not line up, it may
 * fade up to one slice late, or be dropped by the node up to one window early. */
static int64_t misalignment_ms(const struct books *books, const struct account *account)
{
    const struct timing *timing = &account->book->timing;
    bool lines_up = timing->align_ms == timing->width_ms &&
                    books->history->scenario->skews_ms[account->node] % timing->width_ms == 0;
    return lines_up ? 0 : timing->width_ms;
}

static void expect_debt(const struct books *books, struct account *account, struct debt debt)
{
    book_add_possible(account->book,
                      debt.at_ms + books->history->slack_ms + misalignment_ms(books, account),
                      debt.amount);
}

void books_add_debt(struct books *books, struct account *account, struct debt debt)
{
    size_t count = account->debt_count++;
    if ((count & (count - 1)) == 0)
        account->debts = mem_resize(account->debts, MAX(2 * count, 1), sizeof debt);
    account->debts[count] = debt;
    if (!count)
        list_push(&books->debtors, &account->debtor);
    expect_debt(books, account, debt);
}

static void collect(const struct books *books, struct account *account, int64_t now_ms)
{
    const struct history *history = books->history;
    if (!account->debt_count || !history_has_recovered(history, account->node, now_ms))
        return;
    /* The node knows Redis's clock only to within a round trip. */
    int64_t doubt_ms =
        history->scenario->redis_timeout_ms + history->slack_ms + misalignment_ms(books, account);
    for (const struct debt *debt = account->debts; account->debt_count;
         debt++, account->debt_count--)
        if (!debt->may_be_lost)
            spending_add(&account->book->least, debt->at_ms - doubt_ms, debt->amount);
    list_remove(&account->debtor);
}

void books_collect(struct books *books, struct book *book, int64_t now_ms)
{
    for (struct account *account = book->accounts; account; account = account->next)
        collect(books, account, now_ms);
}

/* A debt that may have been paid may be lost, or be restored by a node that saw it and then paid
 * again, its receipt being gone. One incurred since the node last reached Redis is safe. */
static void doubt(const struct books *books, struct account *account)
{
    const struct history *history = books->history;
    for (size_t i = 0; i < account->debt_count; i++) {
        struct debt *debt = &account->debts[i];
        if (debt->at_ms - history->slack_ms <= history->nodes[account->node].contact_ms) {
            debt->may_be_lost = true;
            expect_debt(books, account, *debt);
        }
    }
}

void books_foresee(struct books *books, const struct fault *fault, int64_t now_ms)
{
    LIST_EACH (link, &books->debtors)
        collect(books, CONTAINER_OF(link, struct account, debtor), now_ms);
    if (fault->kind != FAULT_REDIS_EMPTY && fault->kind != FAULT_REDIS_REWIND)
        return;
    LIST_EACH (link, &books->debtors)
        doubt(books, CONTAINER_OF(link, struct account, debtor));
    struct book *book;
    for (size_t cursor = 0; (book = map_next(&books->by_name, &cursor));)
        spending_clear(&book->least);
}
