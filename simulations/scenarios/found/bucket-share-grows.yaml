about: >
  Nodes leave and die, so the others' shares of a bucket grow. That frees nothing already spent.
seed: 14832
nodes: 4
duration: 29s
policies:
  clients:
    c1:
      counting: local
      limits:
        - {name: l1, limit: 50, window: 30s, algorithm: bucket, per: key}
traffic:
  - {name: t1, client: c1, rate: 11/s}
  - {name: t2, client: c1, rate: 14/s, keys: 5, balance: sticky, from: 17s}
  - {name: t3, client: c1, rate: 4/s}
timeline:
  - 1581ms: leave n2
  - 16452ms: crash n3
