about: >
  The nodes' clocks are three minutes apart. Counting is on Redis's clock and gossip needs none, so
  nothing changes, through an outage too.
nodes: 3
duration: 50s
clocks: {n1: -90s, n3: +90s}
policies:
  clients:
    api:
      limits: [{limit: 100, window: 1m, algorithm: strict}]
traffic:
  - {client: api, rate: 10/s}
timeline:
  - 20s: stop redis
  - 25s: restart n1
  - 35s: start redis
expect:
  - {admitted: 100}
  - {at: 30s, live: 3}
