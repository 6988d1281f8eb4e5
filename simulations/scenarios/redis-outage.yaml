about: >
  Redis stops for a minute. Five nodes keep the fail-open client going on half its quota, refuse the
  fail-closed one, and charge what they spent when Redis returns.
nodes: 5
duration: 3m
policies:
  clients:
    api:
      limits: [{limit: 500, window: 10s}]
    bank:
      on_outage: closed
      limits: [{limit: 50, window: 10s}]
traffic:
  - {client: api, rate: 80/s}
  - {client: bank, rate: 4/s}
timeline:
  - 1m: stop redis
  - 2m: start redis
expect:
  - {at: 62s, mode: fallback, traffic: api, share: 50}
  - {traffic: api, from: 80s, until: 2m, admitted: 950..1000}
  - {traffic: bank, from: 61s, until: 2m, admitted: 0}
  - {at: 123s, mode: shared}
  - {traffic: bank, from: 125s, refused: 0}
