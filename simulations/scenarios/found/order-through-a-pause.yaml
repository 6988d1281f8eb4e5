about: >
  Waiters for one key keep their order through a pause of the whole client.
nodes: 1
duration: 10s
policies: {clients: {c: {limits: [{concurrent: 1, lease: 3s, per: key}]}}}
traffic:
  - {client: c, rate: 13/s, wait: 5s}
  - {name: p, client: c, rate: 1/4s, pause: 624ms}
