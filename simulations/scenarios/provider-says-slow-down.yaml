about: >
  A caller gets the provider's own 429 and pauses the client, on every node. During an outage a pause
  binds only the node that took it, until Redis returns and the others learn of it.
nodes: 3
duration: 2m
policies:
  clients:
    api:
      limits: [{limit: 10000, window: 10s}]
traffic:
  - {name: plain, client: api, rate: 30/s}
  - {name: patient, client: api, rate: 6/s, wait: 1m, until: 100s}
  - {name: first, client: api, pause: 10s, rate: 1/10ms, from: 10s, until: 10010ms}
  - {name: second, client: api, pause: 30s, rate: 1/10ms, from: 50s, until: 50010ms, nodes: n1}
timeline:
  - 40s: stop redis
  - 1m: start redis
expect:
  - {traffic: plain, from: 10100ms, until: 20s, admitted: 0}
  - {traffic: plain, from: 20100ms, until: 50s, refused: 0}
  - {traffic: plain, from: 50100ms, until: 1m, nodes: n1, admitted: 0}
  - {traffic: plain, from: 50100ms, until: 1m, nodes: n2 n3, refused: 0}
  - {traffic: plain, from: 63s, until: 80s, admitted: 0}
  - {traffic: plain, from: 80100ms, refused: 0}
  - {traffic: patient, admitted: 600}
