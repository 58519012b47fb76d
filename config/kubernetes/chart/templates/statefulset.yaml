apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodemanager.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ .Release.Name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "nodemanager.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "nodemanager.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ include "nodemanager.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        nodeAffinity:  # keeps the daemon off the nodes that it boots
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: nodemanager, operator: DoesNotExist}]}]
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "nodemanager.labels" . | nindent 20 }}
      # A Service of this name would otherwise set variables that begin with NODEMANAGER_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nodemanager
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env: {{ toJson .Values.env }}
          {{- with .Values.envSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports: [{name: http, containerPort: {{ .Values.http.port }}}]
          # Not /healthz: that fails on a standby, and in an outage of the cloud, which no restart mends.
          startupProbe: {httpGet: {path: /livez, port: http}, timeoutSeconds: 15, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /livez, port: http}, timeoutSeconds: 15, periodSeconds: 20, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 15, periodSeconds: 10}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nodemanager, readOnly: true}
            - {name: journal, mountPath: /var/lib/nodemanager}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.filesSecret }}
            - {name: secrets, mountPath: /etc/nodemanager-secrets, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.filesSecret }}
        - {name: secrets, secret: {secretName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: journal}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.journal.size | quote }}}}
        {{- with .Values.journal.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
