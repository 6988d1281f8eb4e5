about: >
  A node admits and dies, and a rewind removes its entry, so only gossip told the others of it. A
  node that joins afterwards must wait for it too.
seed: 19436
nodes: 3
duration: 42s
policies:
  clients:
    c1:
      on_outage: closed
      limits:
        - {name: l1, limit: 50, window: 30s, algorithm: strict, per: key}
    c2:
      limits:
        - {name: l1, limit: 300, window: 10s, algorithm: strict}
traffic:
  - {name: t1, client: c1, rate: 10/s, cost: 3, from: 9s}
timeline:
  - 1090ms: silence redis
  - 7549ms: cut redis from n1..n2
  - 20059ms: join n4
  - 20245ms: crash n3
  - 20317ms: start redis
  - 23715ms: stop redis
  - 23963ms: restart n1..n3
  - 29573ms: cut redis from n2..n3
  - 30030ms: rewind redis by 9346ms
  - 33404ms: crash n4
  - 33917ms: rewind redis by 3957ms
  - 33943ms: heal
  - 34134ms: join n5
