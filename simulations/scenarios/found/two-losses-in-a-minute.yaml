about: >
  Redis loses its data, and within a minute fails over. What was restored the first time must not be
  the base for the second, or all that was charged in between counts twice.
seed: 5
nodes: 6
duration: 21s
policies:
  clients:
    c1:
      limits: [{limit: 5000, window: 30s, algorithm: strict}]
traffic:
  - {client: c1, rate: 3/s, keys: 3, cost: 3, until: 17s}
timeline:
  - 3187ms: empty redis
  - 5975ms: rewind redis by 1466ms
