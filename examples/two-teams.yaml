# The demo's configuration. It lists no nodes, because agents register themselves.
queues:
  - {name: research, weight: 2}
  - {name: reports, weight: 1}
