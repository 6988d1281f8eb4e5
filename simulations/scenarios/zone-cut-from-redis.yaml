about: >
  Two nodes lose Redis while three keep it. The three go on counting exactly, the two spend their
  shares besides, and a key that all saw exhausted stays so.
nodes: 5
duration: 20s
policies:
  clients:
    api:
      limits: [{limit: 100, window: 1h, algorithm: strict, per: key}]
traffic:
  - {name: exhausted, client: api, rate: 50/s, key: acme}
  - {name: fresh, client: api, rate: 50/s, key: globex, from: 6s}
timeline:
  - 5s: cut redis from n4 n5
  - 15s: heal
expect:
  - {at: 10s, nodes: n1..n3, mode: shared}
  - {at: 10s, nodes: n4 n5, mode: fallback}
  - {traffic: exhausted, admitted: 100}
  - {traffic: fresh, source: shared, admitted: 100}
  - {traffic: fresh, source: fallback, admitted: 20}
