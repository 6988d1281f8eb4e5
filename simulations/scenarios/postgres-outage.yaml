about: >
  PostgreSQL stops, then Redis too, and a node is killed. No check waits for the audit store, and on
  real processes every decision still reaches it exactly once.
nodes: 3
duration: 15s
policies:
  clients:
    llm:
      limits:
        - {name: rpm, limit: 5000, window: 1h, algorithm: strict}
        - {name: tpm, limit: 900000, window: 1h, algorithm: strict, unit: tokens}
traffic:
  - {client: llm, rate: 50/s, cost: {tokens: 1000}}
timeline:
  - 2s: stop postgres
  - 4s: stop redis
  - 5s: crash n2
  - 6s: start n2
  - 7s: start redis
  - 11s: start postgres
expect:
  - {refused: 0, admitted: 720..750}
