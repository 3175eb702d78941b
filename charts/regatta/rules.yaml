# The RBAC rules that depend on no value. The templates put them into roles, and the tests of the orchestrator and of the
# sidecar run under them.

# The ClusterRole `regatta`.
cluster:
  - apiGroups: [agones.dev]
    resources: [fleets]
    verbs: [list, watch, patch, delete]
  - apiGroups: [agones.dev]
    resources: [gameserversets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [agones.dev]
    resources: [fleets/status, fleets/scale, gameserversets/status, gameserversets/scale]
    verbs: [patch]
  - apiGroups: [autoscaling.agones.dev]
    resources: [fleetautoscalers]
    verbs: [list, watch]
  - apiGroups: [autoscaling.agones.dev]
    resources: [fleetautoscalers/status]
    verbs: [patch]
  - apiGroups: [multicluster.agones.dev]
    resources: [gameserverallocationpolicies]
    verbs: [list, watch]
  # The history of each Fleet's templates.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, patch, delete]
  # Some clusters ask this of whoever makes an object that blocks its owner's deletion.
  - apiGroups: [agones.dev]
    resources: [fleets/finalizers, gameserversets/finalizers, gameservers/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  # How servers have ended, with the end of each crashed game's log.
  - apiGroups: [regatta.dev]
    resources: [gameserverrecords]
    verbs: [get, list, create, delete]
  - apiGroups: [internal.regatta.dev]
    resources: [gameserverlogs]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # What was asked of each Fleet.
  - apiGroups: [regatta.dev]
    resources: [demandrecords]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [regatta]
    verbs: [list, watch, patch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1.allocation.agones.dev]
    verbs: [list, watch, patch]

# The Role `regatta`, in the release's namespace.
ownNamespace:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [regatta]
    verbs: [list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [agones-controller-lock]
    verbs: [get, list, watch, update]
  # A right to create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # To take a replica on a dead node out of the Services.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]

# The Role `regatta-node-leases`, in kube-node-lease.
nodeLeases:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]

# The ClusterRole `agones-sdk`, which is bound in each namespace of games.
sidecar:
  - apiGroups: [agones.dev]
    resources: [gameservers]
    verbs: [list, watch, patch]
  # Only Agones' sidecars patch Events. Those of running games have this role after a move from Agones.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
