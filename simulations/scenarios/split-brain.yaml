about: >
  Redis is unreachable and the nodes split three against two, then all apart. Each side takes the
  other for dead, yet together they never pass the quota.
nodes: 5
duration: 50s
policies:
  clients:
    api:
      limits: [{limit: 1000, window: 1h, algorithm: strict}]
traffic:
  - {client: api, rate: 100/s, from: 2s}
timeline:
  - 0s: silence redis
  - 8s: split n1..n3 | n4 n5
  - 25s: split n1 | n2 | n3 | n4 | n5
  - 45s: start redis
expect:
  - {until: 8s, admitted: 500}
  - {at: 25s, nodes: n1..n3, live: 3, roster: 5, share: 166}
  - {at: 25s, nodes: n4 n5, live: 2, roster: 5, share: 200}
  - {at: 45s, live: 1, share: 200}
  - {until: 45s, admitted: 1000}
