about: >
  One node settles tickets that another gave in fallback and has yet to pay for. The refunds must not
  come out of other calls.
nodes: 2
duration: 20s
policies: {clients: {c: {limits: [{limit: 100, window: 1h}]}}}
traffic:
  - {name: plain, client: c, rate: 10/s, until: 5s, nodes: n1}
  - {name: later, client: c, rate: 50/s, from: 14s, nodes: n1}
  - {name: refunded, client: c, rate: 10/s, settle: 0, from: 7s, until: 9s}
timeline:
  - 6s: stop redis
  - 10s: cut redis from n2
  - 10s: start redis
