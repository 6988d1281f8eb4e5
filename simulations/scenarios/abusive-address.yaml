about: >
  One address floods a site that 10,000 others use politely. Counting is local, with no Redis: the
  flood is held to the limit, and nobody else notices.
nodes: 4
duration: 30s
redis: false
policies:
  clients:
    web:
      counting: local
      limits: [{limit: 20, window: 1s, per: key, key_type: ip}]
traffic:
  - {name: polite, client: web, rate: 1000/s, keys: 10000}
  - {name: abuser, client: web, rate: 1000/s, key: 203.0.113.7, from: 5s, until: 25s}
expect:
  - {traffic: polite, refused: 0}
  - {traffic: abuser, admitted: 320..420}
