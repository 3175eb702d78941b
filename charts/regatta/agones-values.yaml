# What this chart does with each value of Agones' chart, as of 1.60. templates/_agones.tpl applies it.
# A value under `agones` or `helm` that is neither honoured nor refused is ignored, and named in the install's notes.

# By the path of their parent.
honoured:
  agones: [createPriorityClass, priorityClassName, rbacEnabled, registerServiceAccounts, requireDedicatedNodes]
  agones.crds: [install]
  agones.image: [registry, tag, controller, sdk]
  agones.serviceaccount: [controller, sdk]
  agones.metrics: [prometheusEnabled, prometheusServiceDiscovery]
  agones.metrics.serviceMonitor: [enabled, interval, additionalLabels]
  agones.controller: [replicas, logLevel, resources, labels, annotations, env, pdb, safeToEvict,
    nodeSelector, affinity, tolerations, topologySpreadConstraints]
  agones.controller.allocationApiService: [annotations]
  agones.controller.mutatingWebhook: [annotations]
  agones.controller.validatingWebhook: [annotations]
  agones.extensions: [hostNetwork]
  agones.extensions.http: [port]
  agones.extensions.webhooks: [port]
  agones.extensions.allocationApiService: [annotations]
  agones.extensions.mutatingWebhook: [annotations]
  agones.extensions.validatingWebhook: [annotations]
  agones.allocator: [install, disableTLS, disableMTLS, disableSecretCreation, generateTLS, generateClientTLS,
    tlsCert, tlsKey, clientCAs]
  agones.allocator.service: [name, serviceType, annotations, clusterIP, loadBalancerIP, loadBalancerSourceRanges,
    externalTrafficPolicy, ipFamilyPolicy, ipFamilies]
  agones.allocator.service.http: [enabled, port, portName, nodePort, appProtocol, targetPort, unallocatedStatusCode]
  agones.allocator.service.grpc: [enabled, port, portName, nodePort, appProtocol]
  agones.ping: [install, replicas, resources, annotations, env, updateStrategy, pdb,
    nodeSelector, affinity, tolerations, topologySpreadConstraints]
  agones.ping.http: [expose, response, port, nodePort, appProtocol, serviceType, annotations, clusterIP, loadBalancerIP,
    loadBalancerSourceRanges, externalTrafficPolicy, ipFamilyPolicy, ipFamilies]
  agones.ping.udp: [expose, rateLimit, port, nodePort, appProtocol, serviceType, annotations, clusterIP, loadBalancerIP,
    loadBalancerSourceRanges, externalTrafficPolicy, ipFamilyPolicy, ipFamilies]

# The install fails if one of `paths` is set, and its text matches `matching` or does not match `notMatching`.
# Setting the value `unless` lifts that.
refused:
  - paths: [agones.cloudProduct]
    notMatching: ^(auto|generic)$
    why: Regatta gives games plain host ports, which GKE Autopilot refuses
  - paths: [agones.registerWebhooks, agones.registerApiService]
    matching: ^false$
    why: Regatta always registers its webhooks and its APIService, and is not Ready without them
  - paths: [agones.featureGates]
    matching: (^|&)SidecarContainers=[0fF]
    why: without SidecarContainers a game restarts in its Pod, and Regatta always uses a native sidecar
  - paths: [agones.featureGates]
    matching: (^|&)FleetAutoscaleRequestMetaData=[0fF]
    why: FleetAutoscaleRequestMetaData cannot be turned off, so autoscalers' webhooks get a Fleet's labels and annotations
  - paths: [agones.featureGates]
    matching: (^|&)PlayerAllocationFilter=[1tT]
    why: Regatta has no PlayerAllocationFilter, and refuses a request that selects by players; select by a list
  - paths: [agones.allocator.remoteAllocationTimeout]
    notMatching: ^10s$
    why: a call to another cluster always has 10s
  - paths: [agones.allocator.totalRemoteAllocationTimeout]
    notMatching: ^30s$
    why: all calls to one other cluster always have 30s
  - paths: [agones.controller.generateTLS, agones.extensions.generateTLS]
    matching: ^false$
    unless: certificate.secretName
    why: &own-certificate Regatta would make its own certificate; issue one for regatta.NAMESPACE.svc, and set certificate.secretName
  - paths:
      - agones.controller.disableSecret
      - agones.controller.allocationApiService.disableCaBundle
      - agones.controller.mutatingWebhook.disableCaBundle
      - agones.controller.validatingWebhook.disableCaBundle
      - agones.extensions.disableSecret
      - agones.extensions.allocationApiService.disableCaBundle
      - agones.extensions.mutatingWebhook.disableCaBundle
      - agones.extensions.validatingWebhook.disableCaBundle
    matching: ^true$
    unless: certificate.secretName
    why: *own-certificate

# The controller's Pods do the work of these parts too. Where they run, and what a network policy or a mesh makes of
# them, depends on these fields. So the install fails unless `agones.controller` has each of their entries as well.
shared:
  parts: [extensions, allocator]
  fields: [nodeSelector, affinity, labels, annotations, env]

# In an `env`, these override a value of Agones' chart. Regatta reads none, so the install fails and names the value.
variables:
  ADDITIONAL_PORT_RANGES: gameservers.additionalPortRanges
  ALWAYS_PULL_SIDECAR: agones.image.sdk.alwaysPull
  CLOUD_PRODUCT: agones.cloudProduct
  DISABLE_MTLS: agones.allocator.disableMTLS
  DISABLE_TLS: agones.allocator.disableTLS
  FEATURE_GATES: agones.featureGates
  GRPC_PORT: agones.allocator.service.grpc.targetPort
  HTTP_PORT: agones.extensions.http.port or agones.allocator.service.http.targetPort
  HTTP_RESPONSE: agones.ping.http.response
  HTTP_UNALLOCATED_STATUS_CODE: agones.allocator.service.http.unallocatedStatusCode
  MAX_PORT: gameservers.maxPort
  MIN_PORT: gameservers.minPort
  PROMETHEUS_EXPORTER: agones.metrics.prometheusEnabled
  REMOTE_ALLOCATION_TIMEOUT: agones.allocator.remoteAllocationTimeout
  SDK_SERVICE_ACCOUNT: agones.serviceaccount.sdk.name
  SIDECAR_CPU_LIMIT: agones.image.sdk.cpuLimit
  SIDECAR_CPU_REQUEST: agones.image.sdk.cpuRequest
  SIDECAR_IMAGE: agones.image.sdk.name
  SIDECAR_MEMORY_LIMIT: agones.image.sdk.memoryLimit
  SIDECAR_MEMORY_REQUEST: agones.image.sdk.memoryRequest
  SIDECAR_RUN_AS_USER: sidecar.runAsUser
  TOTAL_REMOTE_ALLOCATION_TIMEOUT: agones.allocator.totalRemoteAllocationTimeout
  UDP_RATE_LIMIT: agones.ping.udp.rateLimit
  WEBHOOK_PORT: agones.extensions.webhooks.port

# With `agones.cloudProduct: auto`, either MutatingWebhookConfiguration tells Agones that the cluster is GKE Autopilot.
autopilotWebhooks:
  - workload-defaulter.config.common-webhooks.networking.gke.io
  - sasecret-redacter.config.common-webhooks.networking.gke.io
