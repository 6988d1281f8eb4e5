about: >
  Waiters for one key keep their order while their fail-closed client is refused.
seed: 1107
nodes: 4
duration: 12s
policies:
  clients:
    c1:
      on_outage: closed
      limits:
        - {name: l1, concurrent: 1, lease: 1s, per: key}
traffic:
  - {name: t2, client: c1, rate: 9/s, wait: 5s}
timeline:
  - 7201ms: slow redis by 222ms
