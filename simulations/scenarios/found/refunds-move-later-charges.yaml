about: >
  Calls that turn out to cost nothing keep a bucket full. Each refund moves the later charges up, so
  that they drain sooner.
seed: 798
nodes: 2
duration: 14s
policies:
  clients:
    c2:
      limits:
        - {name: l1, limit: 20, window: 10s, algorithm: bucket}
traffic:
  - {name: t3, client: c2, rate: 12/s, settle: 0, lasts: 2s}
