about: >
  Half of the replies are lost, and each check is sent again with its idempotency key. Retries on other
  nodes are not charged; in an outage, nor are those that return to their node. The whole quota is used.
nodes: 3
duration: 2m
policies:
  clients:
    pay:
      limits: [{limit: 1000, window: 1h, algorithm: strict}]
traffic:
  - {name: before, client: pay, rate: 10/s, lost_percent: 50, until: 29s}
  - {name: during, client: pay, rate: 1/s, lost_percent: 50, from: 35s, until: 55s, balance: sticky}
  - {name: after, client: pay, rate: 20/s, lost_percent: 50, from: 70s}
timeline:
  - 30s: stop redis
  - 1m: start redis
expect:
  - {traffic: before, admitted: 290}
  - {traffic: during, admitted: 20, source: fallback}
  - {traffic: after, admitted: 690}
