# shoal simulate examples/gpu-cluster.yaml --html report.html
#
# Notebooks share GPUs and a sweep soaks up what is idle. A training gang needs a whole rack, so
# the rack is reserved for it, and only work that ends in time runs ahead. Three replicas of a
# database keep to one a node.
nodes:
  - {name: "a{0..1}", rack: a, resources: {cpu: 32, gpu: 4}, labels: {gpu_model: A100}}
  - {name: "t{0..1}", rack: t, resources: {cpu: 16, gpu: 2}, labels: {gpu_model: T4}}
queues:
  - {name: training, weight: 2}
  - {name: everyday}

timeline:
  - at: 0s
    publish: {type: request, app: db, request_id: replicas, queue: everyday, count: 3,
              resources: {cpu: 2}, tags: [db], constraint: "notin,node,db"}
  - at: 0s
    publish: {type: request, app: notebooks, request_id: small, queue: everyday, count: 10,
              resources: {cpu: 1, gpu: 0.25}, gpu_models: [T4], duration: 8h}
    run_for: 5h
  - at: 1m
    publish: {type: request, app: tuning, request_id: trials, queue: training, count: 3,
              resources: {cpu: 4, gpu: 1}, gpu_models: [A100], duration: 2h}
    run_for: 2h
  - at: 10m
    publish: {type: request, app: pretrain, request_id: workers, queue: training, count: 2,
              resources: {cpu: 16, gpu: 4}, gang: {within: rack}, duration: 3h, priority: 1}
    run_for: 3h
  - at: 20m
    publish: {type: request, app: evaluation, request_id: runs, queue: everyday, count: 4,
              resources: {cpu: 2, gpu: 1}, gpu_models: [A100], duration: 30m}
    run_for: 25m
  - at: 50m
    publish: {type: request, app: sweep, request_id: points, queue: everyday, count: 30,
              resources: {cpu: 1, gpu: 1}, execution_type: opportunistic, enforce_execution_type: true}
    run_for: 45m
until: 8h
