about: >
  For ten minutes a tenth of all gossip is lost, and more is duplicated and delayed. No node is taken
  for dead, so the shares never move.
nodes: 5
duration: 10m
policies:
  clients:
    api:
      limits: [{limit: 3000, window: 1m}]
traffic:
  - {client: api, rate: 100/s}
timeline:
  - 0s: lose 10%
  - 0s: duplicate 10%
  - 0s: delay 100ms
  - 7m: silence redis
  - 8m: start redis
expect:
  - {at: 7m30s, live: 5, share: 300}
  - {from: 1m, until: 7m, admitted: 17900..18000}
