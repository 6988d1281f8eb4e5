about: >
  Ten calls may run at once. Long calls renew their leases, a tenth of the short ones crash holding
  theirs, and a node and then Redis fail. There are never more than ten, and the limit never wedges.
nodes: 3
duration: 3m
policies:
  clients:
    gpu:
      on_outage: closed
      limits: [{concurrent: 10, lease: 3s}]
traffic:
  - {name: short, client: gpu, rate: 20/s, lasts: 500ms, crash_percent: 10, until: 150s}
  - {name: long, client: gpu, rate: 1/5s, lasts: 8s, renew: 1s, wait: 5s, until: 150s}
  - {name: after, client: gpu, rate: 10/s, lasts: 900ms, from: 165s}
timeline:
  - 30s: crash n2
  - 40s: start n2
  - 1m: stop redis
  - 80s: start redis
expect:
  - {traffic: short, until: 1m, admitted: 500..1100}
  - {traffic: short, from: 61s, until: 80s, admitted: 0}
  - {traffic: short, from: 90s, admitted: 500..1100}
  - {traffic: after, refused: 0}
