# The permissions that nodemanager needs in a cluster. `nodemanager doctor` checks each permission.
# Written by bin/render-role from the chart.
apiVersion: v1
kind: Namespace
metadata: {name: nodemanager}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodemanager
  namespace: nodemanager
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodemanager}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  # `delete` is for `retire --force`, and for the pods of a node whose VM is gone.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, services], verbs: [list, watch]}
  # The UID of kube-system tells this cluster's VMs from another's. Affinities select namespaces by label.
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodemanager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemanager}
subjects: [{kind: ServiceAccount, name: nodemanager, namespace: nodemanager}]
---
# For `scheduler.lease`. Creation cannot be limited to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodemanager, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodemanager, nodemanager-apps], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodemanager, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemanager}
subjects: [{kind: ServiceAccount, name: nodemanager, namespace: nodemanager}]
