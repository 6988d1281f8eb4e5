about: >
  Waiters keep their order though one limit is for each key and another for the whole client.
seed: 8427
nodes: 6
duration: 39s
policies:
  clients:
    c2:
      limits:
        - {name: l2, concurrent: 1, lease: 1s, per: key}
        - {name: l1, limit: 3, window: 2s, algorithm: fixed}
traffic:
  - {name: t1, client: c2, rate: 5/s, wait: 5s}
