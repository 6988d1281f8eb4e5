about: >
  Redis comes back empty while the only node that remembers is cut off. Two newcomers hear each other,
  and must still give that node time to reach Redis.
seed: 64067
nodes: 1
duration: 26s
policies:
  clients:
    c1:
      limits:
        - {name: l1, limit: 3, window: 1h, algorithm: fixed, per: key}
    c2:
      on_outage: closed
      limits:
        - {name: l1, limit: 20, window: 10s, algorithm: strict}
traffic:
  - {name: t1, client: c2, rate: 14/s, cost: 3}
timeline:
  - 1434ms: split n1
  - 5331ms: stop redis
  - 6694ms: join n2
  - 8070ms: empty redis
  - 8270ms: join n3
