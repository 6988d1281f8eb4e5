about: >
  Redis slows down. Within the timeout it is still used; past it, callers get local answers in time,
  and calls that arrive late leave no trace.
nodes: 3
duration: 40s
policies:
  clients:
    api:
      limits: [{limit: 6000, window: 1m}]
traffic:
  - {client: api, rate: 60/s}
timeline:
  - 5s: slow redis by 60ms
  - 15s: slow redis by 400ms
  - 30s: start redis
expect:
  - {until: 14.8s, source: fallback, admitted: 0}
  - {at: 17s, mode: fallback}
  - {at: 33s, mode: shared}
  - {refused: 0}
