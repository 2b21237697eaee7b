# shoal simulate examples/fair-shares.yaml
#
# Reports fill an idle cluster. When research arrives it takes its two thirds back, and its sweep
# goes on through the draining of a node.
nodes:
  - {name: "n{0..2}", resources: {cpu: 8, memory: 32Gi}}
queues:
  - {name: research, weight: 2}
  - {name: reports, weight: 1}
preemption: {after: 30s, grace: 15s}

timeline:
  - at: 0s
    publish: {type: request, app: nightly, request_id: workers, queue: reports, count: 24, resources: {cpu: 1}}
    run_for: 1h
  - at: 5m
    publish: {type: submit, set: sweep, queue: research, count: 100, command: [python, fit.py]}
    run_for: 4m
  - {at: 15m, drain: {nodes: n2, reason: new disk, deadline: 5m}}
  - {at: 25m, undrain: n2}
until: 2h
