about: >
  Redis restarts empty while the one node that knows what was spent is cut off from it. The others
  refuse the fail-closed client until that node has restored its counts.
nodes: 3
duration: 20s
policies:
  clients:
    bank:
      on_outage: closed
      limits: [{limit: 100, window: 1h}]
traffic:
  - {name: early, client: bank, rate: 20/s, nodes: n1, until: 4s}
  - {name: late, client: bank, rate: 20/s, nodes: n2 n3, from: 6s}
timeline:
  - 5s: cut redis from n1
  - 5.5s: empty redis
  - 13s: heal
expect:
  - {traffic: early, admitted: 80}
  - {traffic: late, until: 13s, admitted: 0}
  - {traffic: late, admitted: 20}
