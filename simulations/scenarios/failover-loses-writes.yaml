about: >
  Redis fails over to a replica that is five seconds behind. The nodes put back what they saw before
  the fail-closed client is served again, so the lost writes buy it nothing.
nodes: 3
duration: 20s
policies:
  clients:
    bank:
      on_outage: closed
      limits: [{limit: 100, window: 1h}]
traffic:
  - {client: bank, rate: 10/s}
timeline:
  - 8s: rewind redis by 5s
expect:
  - {from: 8.2s, until: 10s, admitted: 0}
  - {admitted: 100}
