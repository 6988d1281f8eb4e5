about: >
  Calls reserve most of a bucket, and are settled once much of that has drained. The refund must not
  come out of later calls.
nodes: 1
duration: 14s
policies: {clients: {c: {limits: [{limit: 20, window: 10s, burst: 4}]}}}
traffic:
  - {client: c, rate: 10/s, cost: 3, settle: 1, lasts: 2s}
