about: >
  Redis falls silent. A waiting check with an idempotency key must not wait out the timeout twice.
nodes: 1
duration: 3s
redis_timeout: 500ms
policies: {clients: {c: {limits: [{limit: 5000, window: 30s}]}}}
traffic:
  - {client: c, rate: 7/s, wait: 300ms, lost_percent: 40}
timeline:
  - 1s: silence redis
