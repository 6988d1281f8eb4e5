about: >
  A node dies for good, and then Redis loses its data. The fail-closed client is refused, since only
  that node knows what it admitted last, until an operator forgets it.
nodes: 3
duration: 30s
policies:
  clients:
    bank:
      on_outage: closed
      limits: [{limit: 1000, window: 1h}]
traffic:
  - {client: bank, rate: 10/s}
timeline:
  - 3s: crash n3
  - 5s: empty redis
  - 20s: forget n3
expect:
  - {from: 5.5s, until: 20s, admitted: 0}
  - {at: 19s, live: 2, roster: 3}
  - {at: 22s, live: 2, roster: 2}
  - {from: 22s, refused: 0}
