// The rate-limiter-flexible peer, on bare node:http with ioredis's auto-pipelining.
'use strict';

const cluster = require('cluster');
const http = require('http');
const Redis = require('ioredis');
const {RateLimiterRedis, RateLimiterUnion} = require('rate-limiter-flexible');

const settings = JSON.parse(process.argv[2]);

function answer(response, status, outcome) {
    const {remainingPoints} = outcome.rl0 ?? outcome; // a union's has an outcome for each limit
    const body = `{"allowed":${status === 200},"remaining":${remainingPoints}}`;
    response.writeHead(status, {'Content-Type': 'application/json', 'Content-Length': body.length});
    response.end(body);
}

function serve() {
    const storeClient = new Redis(settings.redis, {enableAutoPipelining: true});
    const limiters = settings.windows_s.map((duration, i) => new RateLimiterRedis({
        storeClient,
        duration,
        keyPrefix: `rl${i}`,
        points: settings.limit,
        inMemoryBlockOnConsumed: settings.limit + 1, // spares Redis a key's further refusals
    }));
    const limiter = limiters.length > 1 ? new RateLimiterUnion(...limiters) : limiters[0];
    const server = http.createServer((request, response) => {
        const key = request.url.slice(request.url.indexOf('key=') + 'key='.length);
        limiter.consume(key).then(
            outcome => answer(response, 200, outcome),
            outcome => answer(response, outcome instanceof Error ? 500 : 429, outcome));
    });
    storeClient.once('ready', () => server.listen(settings.port, settings.host, 4096));
}

if (settings.workers > 1 && cluster.isPrimary) {
    for (let i = 0; i < settings.workers; i++)
        cluster.fork();
} else {
    serve();
}
