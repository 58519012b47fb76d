# nodemanager's configuration: a mapping here, or a file with `--set-file config=config.yaml`.
# The chart sets `state_dir`, `scheduler.type` and `http.listen`, and has the daemon use its service account.
config:

image:
  repository: nodemanager          # where you pushed the image of ../Containerfile
  tag: ""                          # the chart's appVersion by default
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Further replicas stand by until they get the Lease. Each has a journal of its own.
replicas: 1

# The volume of each replica's journal. It outlasts the pod and the release.
journal:
  size: 1Gi
  storageClass: ""                 # the cluster's default class by default

# The cloud's credentials: from a workload identity, or from Secrets that you create.
serviceAccount:
  annotations: {}
envSecret: ""                      # its keys become environment variables
filesSecret: ""                    # its keys become files in /etc/nodemanager-secrets
env: []

# The status page, the metrics and the probes. Whoever can reach this port can read everything.
http:
  host: 0.0.0.0                    # "[::]" in an IPv6 cluster
  port: 8989

resources:
  requests: {cpu: 100m, memory: 256Mi}
priorityClassName: system-cluster-critical
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
