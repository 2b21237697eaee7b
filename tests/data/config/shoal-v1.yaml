# Every key of format 1. Later releases must keep reading this file: add another, never edit it.
version: 1
nodes:
  - name: "n{00..03}"
    sub_cluster: east
    rack: r1
    resources: {cpu: 8, memory: 32Gi, gpu: 2}
    labels: {disk: ssd, spot: false}
root:
  submit: {}
  administer: {users: [ops]}
queue_defaults: {policy: fair, max: 90%, max_running_apps: 100}
queues:
  - name: équipe
    weight: 2.5
    min: {cpu: 4, memory: 10%}
    max: {cpu: 24}
    policy: drf
    largest_allocation: {cpu: 4}
    max_running_apps: 20
    default_lease: 10m
    longest_duration: 1h30m
    submit: {users: [ana], groups: [eng]}
    preemption: {min_share_after: 5s, fair_share_after: 1m, threshold: 0.8}
    queues:
      - {name: nightly, policy: fifo, preemptable: false}
  - {name: people, parent: true, child_max: 25%, submit: {users: ["*"]}}
placement:
  - {rule: specified, create: false}
  - {rule: user, parent: {rule: default, queue: people}}
  - {rule: reject}
users:
  ana: {groups: [eng, ml], max_running_apps: 3}
max_running_apps_per_user: 10
preemption: {after: 30s, grace: 20s, min_run_time: 1m, between_apps: true}
ids: {remember_for: 12h, max_finished: 5000, max_unfinished: 50000}
