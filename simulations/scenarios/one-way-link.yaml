about: >
  During an outage n1 can send gossip but receives none. It accuses everyone, but the other four
  never evict each other, and n1 falls back on its part of the whole roster.
nodes: 5
duration: 90s
policies:
  clients:
    api:
      limits: [{limit: 1000, window: 10s}]
traffic:
  - {client: api, rate: 150/s}
timeline:
  - 5s: stop redis
  - 10s: cut n2..n5 -> n1
  - 70s: heal
expect:
  - {at: 25s, nodes: n2..n5, live: 4, share: 125}
  - {at: 70s, nodes: n2..n5, live: 4}
  - {at: 70s, nodes: n1, live: 1, share: 200}
  - {at: 75s, live: 5, share: 100}
