about: >
  An autoscaler adds two nodes during an outage, and later takes one away. The shares follow, and
  the one that left stays on the roster.
nodes: 3
min_nodes: 3
duration: 25s
policies:
  clients:
    api:
      limits: [{limit: 300, window: 5s, algorithm: strict}]
traffic:
  - {client: api, rate: 100/s, from: 1s}
timeline:
  - 0s: stop redis
  - 8s: join n4 n5
  - 17s: leave n2
expect:
  - {at: 8s, share: 50}
  - {at: 12s, live: 5, share: 30}
  - {at: 22s, live: 4, roster: 5, share: 37}
