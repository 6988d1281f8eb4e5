about: >
  A node freezes for a quarter of an hour, during which another dies and drops off the roster. The
  sleeper wakes with its old view, and does not bring the dead node back.
nodes: 4
duration: 16m
policies:
  clients:
    api:
      limits: [{limit: 120, window: 1m}]
traffic:
  - {client: api, rate: 5/s}
timeline:
  - 10s: pause n1
  - 20s: crash n2
  - 15m: resume n1
expect:
  - {at: 14m, live: 2, roster: 2}
  - {at: 16m, live: 3}
  - {at: 16m, nodes: n3 n4, roster: 3}
