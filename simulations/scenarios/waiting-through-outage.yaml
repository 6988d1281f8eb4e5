about: >
  Callers wait for a bank's quota instead of being refused. The quota is used in full, large calls are
  not starved by small ones, those who hang up spend nothing, and waiters sit out a short outage.
nodes: 3
duration: 2m
policies:
  clients:
    bank:
      on_outage: closed
      limits: [{limit: 60, window: 2s}]
traffic:
  - {name: small, client: bank, rate: 15/s, wait: 1m, until: 90s}
  - {name: large, client: bank, rate: 1/s, cost: 10, wait: 1m, until: 90s}
  - {name: impatient, client: bank, rate: 5/s, wait: 1m, hang_up: 500ms, from: 31s, until: 39s}
timeline:
  - 30s: stop redis
  - 40s: start redis
expect:
  - {traffic: small, admitted: 1350}
  - {traffic: large, admitted: 90}
  - {traffic: impatient, admitted: 0}
