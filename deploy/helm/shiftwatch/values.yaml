image:
  repository: shiftwatch  # build deploy/Dockerfile, and push it to your registry
  tag: ""                 # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# File name: text. Policies end in .yaml; prompt files go beside them. A change needs no restart.
policies: {}
existingPolicies: ""  # or the name of your own ConfigMap

# Variable: value, for SHIFTWATCH_TOKEN, SHIFTWATCH_TRAFFIC_TOKEN, and whatever a policy names in a
# key that ends in `_env`.
secrets: {}
existingSecret: ""  # or the name of your own Secret

externalUrl: ""  # where alerts link to
grafanaUrl: ""  # where links to the dashboards go
env: []
fleetAlpha: ""  # such as 0.05: one bound on false alerts for all policies together

# The state in PostgreSQL, with standbys. The volume then only caches models, and is not kept.
postgresql:
  existingSecret: ""  # a Secret that holds postgresql://user:password@host/database
  key: uri
  standbys: 1

ray:
  address: ""  # of your own cluster, such as my-head-svc:6379
  tokenSecret: ""  # a Secret that holds the cluster's token under auth_token
  maxWorkers: 16
  cluster:  # or let the chart make one; needs the KubeRay operator, and an image with the ray extra
    enabled: false
    head:
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {memory: 4Gi}
    workers:
      replicas: 2
      resources:
        limits: {cpu: "2", memory: 4Gi}
    gpuWorkers:  # need the CUDA image
      replicas: 0
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: 1}
      tolerations: []

# SQLite needs a block volume, not NFS. Downloaded models are kept here too.
persistence:
  size: 10Gi
  storageClass: ""
  existingClaim: ""

resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 4Gi}

gpu:  # needs the CUDA image
  enabled: false
  resource: nvidia.com/gpu
  count: 1

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:  # the rules cover every release, so enable them in one
  enabled: false
  labels: {}
dashboards:  # for Grafana's sidecar
  enabled: false
  labels: {grafana_dashboard: "1"}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
