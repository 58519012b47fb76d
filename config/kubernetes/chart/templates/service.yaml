# Headless, because the replicas differ: only the holder of the Lease shows the fleet.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodemanager.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "nodemanager.labels" . | nindent 4 }}
  ports: [{name: http, port: {{ .Values.http.port }}, targetPort: http}]
