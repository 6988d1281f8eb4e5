about: >
  Redis comes and goes every few seconds. Each spell of local spending is charged exactly once, so
  the hour's quota is used up, and not passed.
nodes: 3
duration: 30s
policies:
  clients:
    api:
      limits: [{limit: 1500, window: 1h, algorithm: strict}]
traffic:
  - {client: api, rate: 60/s}
timeline:
  - 2s: silence redis
  - 4s: start redis
  - 7s: stop redis
  - 7.5s: start redis
  - 11s: silence redis
  - 11.2s: start redis
  - 13s: stop redis
  - 16s: start redis
expect:
  - {source: fallback, admitted: 300..750}
  # A check whose reply was lost may have been charged as well.
  - {admitted: 1470..1500}
