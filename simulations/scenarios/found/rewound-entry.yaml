about: >
  Redis is rewound while its nodes are cut from it. A newcomer hears them by gossip, and must not
  trust their rewound entries, by which they have admitted nothing within the window.
seed: 65277
nodes: 2
duration: 21s
policies:
  clients:
    c1:
      on_outage: closed
      limits:
        - {name: l1, limit: 3, window: 5s, algorithm: fixed}
traffic:
  - {name: t2, client: c1, rate: 10/s}
timeline:
  - 511ms: cut redis from n1..n2
  - 572ms: rewind redis by 5564ms
  - 2370ms: join n3
