about: >
  A node that is cut off defers a renewal, and another settles the ticket. It must free that lease, and
  not another call's.
# Breaks the rule "exact".
seed: 5205
nodes: 4
duration: 11s
policies:
  clients:
    c1:
      limits:
        - {name: l1, limit: 300, window: 10s}
    c2:
      limits:
        - {name: l2, concurrent: 4, lease: 1s}
traffic:
  - {name: t1, client: c2, rate: 10/s, wait: 5s, lasts: 2s, renew: 600ms}
  - {name: t2, client: c1, rate: 2/s}
timeline:
  - 5971ms: cut redis from n4
