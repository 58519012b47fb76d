# nodemanager inside the cluster that it scales. Apply rbac.yaml first, and then:
#   kubectl -n nodemanager create configmap nodemanager --from-file=config.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodemanager, namespace: nodemanager}
spec:
  replicas: 1                      # further replicas stand by until they get the Lease
  selector: {matchLabels: {app: nodemanager}}
  template:
    metadata: {labels: {app: nodemanager}}
    spec:
      serviceAccountName: nodemanager
      priorityClassName: system-cluster-critical
      affinity:                    # keeps the daemon off the nodes that it boots
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: nodemanager, operator: DoesNotExist}]}]
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: nodemanager
          image: nodemanager       # CHANGE: any Python image in which the package is installed
          command: [nodemanager, run]
          envFrom: [{secretRef: {name: cloud-credentials, optional: true}}]
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nodemanager, readOnly: true}
            - {name: state, mountPath: /var/lib/nodemanager}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: nodemanager}}
        - {name: state, emptyDir: {}}  # a persistent volume would keep the history, pauses and the month's spending
        - {name: tmp, emptyDir: {}}
