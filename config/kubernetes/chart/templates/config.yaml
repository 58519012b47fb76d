apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "nodemanager.labels" . | nindent 4 }}
data:
  config.yaml: {{ printf "%s\n" (include "nodemanager.config" .) | quote }}
