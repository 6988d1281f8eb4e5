about: >
  A deployment rolls through the nodes while Redis is down, and one is killed outright. None gets
  its share a second time.
nodes: 4
duration: 20s
policies:
  clients:
    api:
      limits: [{limit: 400, window: 1h, algorithm: strict}]
traffic:
  - {client: api, rate: 100/s, from: 1s}
timeline:
  - 0s: stop redis
  - 4s: restart n1
  - 6s: restart n2
  - 8s: restart n3
  - 10s: crash n4
  - 11s: start n4
  - 15s: start redis
expect:
  - {until: 4s, admitted: 200}
  # While one node is away, the other three may rightly take 66 each.
  - {until: 15s, admitted: 200..264}
  - {admitted: 390..400}
