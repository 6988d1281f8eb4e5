#include "base/postgres_pool.h"

#include <assert.h>

#include "base/clock.h"
#include "base/mem.h"

struct runner {
    struct postgres_pool *pool;
    struct postgres *postgres;
    uv_thread_t thread;
};

struct postgres_pool {
    uv_async_t wakeup;
    int64_t timeout_ms;
    size_t job_count;

    uv_mutex_t mutex; /* guards this group */
    uv_cond_t changed;
    struct list waiting, finished;
    bool closing;

    size_t runner_count;
    struct runner runners[];
};

static void run_job(const struct runner *runner, struct postgres_job *job, bool closing)
{
    if (closing)
        job->ok = error_set(&job->error, "the node is stopping");
    else if (clock_now_ms() - job->submitted_ms >= runner->pool->timeout_ms)
        job->ok = error_set(&job->error, "PostgreSQL is too slow: earlier queries are still open");
    else
        job->ok = job->run(job, runner->postgres, &job->error);
}

static void run_jobs(void *context)
{
    const struct runner *runner = context;
    struct postgres_pool *pool = runner->pool;
    uv_mutex_lock(&pool->mutex);
    while (!pool->closing || !list_is_empty(&pool->waiting)) {
        struct list *link = list_pop(&pool->waiting);
        if (!link) {
            uv_cond_wait(&pool->changed, &pool->mutex);
            continue;
        }
        bool closing = pool->closing;
        uv_mutex_unlock(&pool->mutex);
        run_job(runner, CONTAINER_OF(link, struct postgres_job, link), closing);
        uv_mutex_lock(&pool->mutex);
        list_push(&pool->finished, link);
        uv_async_send(&pool->wakeup);
    }
    uv_mutex_unlock(&pool->mutex);
}

static void deliver(uv_async_t *wakeup)
{
    struct postgres_pool *pool = CONTAINER_OF(wakeup, struct postgres_pool, wakeup);
    for (;;) {
        uv_mutex_lock(&pool->mutex);
        struct list *link = list_pop(&pool->finished);
        uv_mutex_unlock(&pool->mutex);
        if (!link)
            return;
        struct postgres_job *job = CONTAINER_OF(link, struct postgres_job, link);
        struct error error = job->error; /* `done` may free the job, or submit it again */
        pool->job_count--;
        job->done(job, job->ok ? NULL : &error);
    }
}

static bool add_runner(struct postgres_pool *pool, const struct postgres_options *options,
                       struct error *error)
{
    struct runner *runner = &pool->runners[pool->runner_count];
    runner->pool = pool;
    runner->postgres = postgres_open(options, error);
    if (!runner->postgres)
        return false;
    int status = uv_thread_create(&runner->thread, run_jobs, runner);
    if (status < 0) {
        postgres_close(runner->postgres);
        return error_set(error, "cannot start a thread: %s", uv_strerror(status));
    }
    pool->runner_count++;
    return true;
}

struct postgres_pool *postgres_pool_open(uv_loop_t *loop, const struct postgres_options *options,
                                         size_t thread_count, struct error *error)
{
    assert(thread_count > 0);
    struct postgres_pool *pool = mem_alloc(sizeof *pool + thread_count * sizeof *pool->runners);
    pool->timeout_ms = options->timeout_ms;
    list_init(&pool->waiting);
    list_init(&pool->finished);
    if (uv_mutex_init(&pool->mutex) || uv_cond_init(&pool->changed) ||
        uv_async_init(loop, &pool->wakeup, deliver))
        abort(); /* on Linux these need no resource that a running loop lacks */

    while (pool->runner_count < thread_count) {
        if (!add_runner(pool, options, error)) {
            postgres_pool_close(pool);
            return NULL;
        }
    }
    return pool;
}

bool postgres_pool_submit(struct postgres_pool *pool, struct postgres_job *job, struct error *error)
{
    if (pool->closing)
        return error_set(error, "the node is stopping");
    if (pool->job_count == POSTGRES_POOL_JOBS_MAX)
        return error_set(error, "%d queries are already waiting for PostgreSQL",
                         POSTGRES_POOL_JOBS_MAX);
    pool->job_count++;
    job->submitted_ms = clock_now_ms();
    uv_mutex_lock(&pool->mutex);
    list_push(&pool->waiting, &job->link);
    uv_cond_signal(&pool->changed);
    uv_mutex_unlock(&pool->mutex);
    return true;
}

static void free_pool(uv_handle_t *wakeup)
{
    struct postgres_pool *pool = CONTAINER_OF(wakeup, struct postgres_pool, wakeup);
    uv_cond_destroy(&pool->changed);
    uv_mutex_destroy(&pool->mutex);
    free(pool);
}

void postgres_pool_close(struct postgres_pool *pool)
{
    uv_mutex_lock(&pool->mutex);
    pool->closing = true;
    uv_cond_broadcast(&pool->changed);
    uv_mutex_unlock(&pool->mutex);
    for (size_t i = 0; i < pool->runner_count; i++)
        postgres_interrupt(pool->runners[i].postgres);
    for (size_t i = 0; i < pool->runner_count; i++) {
        uv_thread_join(&pool->runners[i].thread);
        postgres_close(pool->runners[i].postgres);
    }
    deliver(&pool->wakeup);
    uv_close((uv_handle_t *)&pool->wakeup, free_pool);
}
