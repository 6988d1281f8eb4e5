about: >
  A node knows only by gossip that a peer admits fail-closed checks. Both crash, and Redis comes back
  empty. The node must still wait for that peer.
# Breaks the rule "no fresh quota".
seed: 59687
nodes: 1
duration: 39s
policies:
  clients:
    c2:
      on_outage: closed
      limits:
        - {name: l1, limit: 100, window: 1h}
traffic:
  - {name: t3, client: c2, rate: 14/s}
timeline:
  - 4640ms: cut redis from n1
  - 4655ms: join n2
  - 14349ms: slow redis by 119ms
  - 14535ms: heal
  - 19317ms: delay 848ms
  - 20531ms: crash n1..n2
  - 25238ms: start all
  - 25422ms: crash n2
  - 30276ms: empty redis
