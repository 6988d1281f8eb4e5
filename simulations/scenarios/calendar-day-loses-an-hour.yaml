about: >
  London's clocks go forward, so its day lasts 23 hours and ends at 23:00 UTC, while Redis is away.
  The daily quota comes back at that midnight and no other, and what was spent alone counts against it.
nodes: 2
starts: 2027-03-27T23:30:00Z
duration: 1d
gossip: false
policies:
  clients:
    sms:
      limits: [{limit: 60, window: day, timezone: Europe/London}]
traffic:
  - {client: sms, rate: 1/10s}
timeline:
  - 23h25m: stop redis
  - 23h32m: start redis
expect:
  - {until: 30m, admitted: 60}
  - {from: 30m, until: 40m, admitted: 60}
  - {from: 40m, until: 23h30m, admitted: 0}
  - {from: 23h30m, until: 23h32m, admitted: 12, source: fallback}
  - {from: 23h30m, admitted: 60}
