# Values under `agones` and `gameservers` have the names and meanings that Agones' chart gives them.
# docs/kubernetes.md describes each, and agones-values.yaml says what becomes of Agones' others.

# What the images were built for: amd64, arm64 or both. Regatta and its games go only to Linux nodes of these.
architectures: [amd64]

sidecar:
  # A user id, or `cluster` for one that the cluster assigns, as OpenShift does.
  runAsUser: 1000

agones:
  image:
    registry: localhost
    tag: "" # The chart's appVersion.
    controller:
      name: regatta
      tag: ""
      pullPolicy: IfNotPresent
      pullSecret: ""
    sdk:
      name: regatta-sidecar
      tag: ""
      alwaysPull: false
      # 0 leaves it unset.
      cpuRequest: 30m
      cpuLimit: 0
      memoryRequest: 0
      memoryLimit: 0

  controller:
    replicas: 2
    logLevel: info
    resources: {}
    labels: {}
    annotations: {}
    env: []
    safeToEvict: false # For a single replica.
    nodeSelector: {}
    affinity: {}
    tolerations:
      - key: agones.dev/agones-system
        operator: Equal
        value: "true"
        effect: NoExecute
    topologySpreadConstraints: []
    pdb:
      minAvailable: 1

  # The webhooks and the allocation API. The controller's replicas serve them.
  extensions:
    # For an API server that has no route to Pods, as on EKS with Calico or Cilium.
    hostNetwork: false
    webhooks: {port: 8081}
    http: {port: 8080} # Probes and metrics.

  # The controller's replicas serve it.
  allocator:
    install: true
    disableTLS: false
    disableMTLS: false
    generateTLS: true
    generateClientTLS: true
    disableSecretCreation: false
    tlsCert: ""
    tlsKey: ""
    clientCAs: {} # name.crt: PEM
    service:
      name: agones-allocator
      serviceType: LoadBalancer
      http: {enabled: true, port: 443, portName: https, targetPort: 8443, unallocatedStatusCode: 429}
      grpc: {enabled: true, port: 443, portName: grpc}

  ping:
    install: true
    replicas: 2
    resources: {}
    annotations: {}
    env: []
    updateStrategy: {}
    pdb: {enabled: false, minAvailable: 1}
    nodeSelector: {}
    affinity: {}
    tolerations:
      - key: agones.dev/agones-system
        operator: Equal
        value: "true"
        effect: NoExecute
    topologySpreadConstraints: []
    http: {expose: true, serviceType: LoadBalancer, port: 80, response: ok}
    udp: {expose: true, serviceType: LoadBalancer, port: 50000, rateLimit: 20}

  metrics:
    prometheusEnabled: true
    # Puts the prometheus.io annotations on Regatta's Pods.
    prometheusServiceDiscovery: true
    serviceMonitor:
      enabled: false
      interval: 30s
      additionalLabels: {}

  requireDedicatedNodes: false
  createPriorityClass: true
  priorityClassName: regatta

  crds:
    install: true
  rbacEnabled: true
  registerServiceAccounts: true
  serviceaccount:
    controller:
      name: regatta
      annotations: {}
    sdk:
      name: agones-sdk
      annotations: {} # By namespace.

gameservers:
  namespaces:
    - default
  minPort: 7000
  maxPort: 8000
  additionalPortRanges: {} # name: [min, max]
  podPreserveUnknownFields: false
  selectableFields: [.status.state, .status.nodeName]
  lists:
    maxItems: 1000

certificate:
  # A Secret with tls.crt, tls.key and ca.crt for regatta.NAMESPACE.svc. Unset, Regatta makes its own.
  secretName: ""
  lifetime: 8760h

multiCluster:
  # The Secrets that allocation policies may name. Regatta can read these, in every namespace.
  secretNames:
    - allocator-client.default
