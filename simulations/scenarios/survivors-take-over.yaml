about: >
  A node dies during an outage. Within ten seconds the other four have divided its share among them.
nodes: 5
duration: 20s
policies:
  clients:
    api:
      limits: [{limit: 1000, window: 1h, algorithm: strict}]
traffic:
  - {client: api, rate: 200/s, from: 1s}
timeline:
  - 0s: stop redis
  - 5s: crash n5
expect:
  - {at: 5s, share: 100}
  - {until: 5s, admitted: 500}
  - {at: 15s, live: 4, roster: 5, share: 125}
  - {from: 5s, admitted: 100}
