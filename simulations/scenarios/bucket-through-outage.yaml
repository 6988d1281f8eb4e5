about: >
  A bucket lets a burst through and then a steady rate. Without Redis, each node has a share of both.
nodes: 3
duration: 3m
policies:
  clients:
    api:
      limits: [{limit: 60, window: 1s, burst: 300}]
traffic:
  - {client: api, rate: 150/s}
timeline:
  - 1m: stop redis
  - 2m: start redis
expect:
  - {until: 3s, refused: 0}
  - {from: 10s, until: 1m, admitted: 2990..3001}
  - {from: 90s, until: 2m, admitted: 850..905, source: fallback}
  - {from: 140s, admitted: 2390..2401}
