about: >
  Each call reserves 1,000 tokens and settles for 100, twice and on other nodes. The refunds let ten
  times as many calls through. Without Redis, only those that reach the node that was charged do.
nodes: 3
duration: 3m
policies:
  clients:
    llm:
      limits: [{limit: 60000, window: 10s, unit: tokens, algorithm: strict}]
traffic:
  - {client: llm, rate: 80/s, cost: {tokens: 1000}, settle: {tokens: 100}, lasts: 50ms}
timeline:
  - 1m: stop redis
  - 2m: start redis
expect:
  - {until: 1m, admitted: 3300..3600}
  - {from: 80s, until: 2m, admitted: 150..250, source: fallback}
  - {from: 140s, admitted: 2200..2400}
