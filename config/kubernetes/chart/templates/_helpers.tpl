{{- define "nodemanager.labels" -}}
app.kubernetes.io/name: nodemanager
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* The configuration file: `config`, with the keys that depend on the pod. */}}
{{- define "nodemanager.config" -}}
{{- $config := .Values.config | default dict }}
{{- if kindIs "string" $config }}
  {{- $config = fromYaml $config }}
  {{- if $config.Error }}
    {{- fail "`config` is not valid YAML; `nodemanager check` on that file says where" }}
  {{- end }}
{{- end }}
{{- $_ := required "`config` names no `cluster`; pass your configuration with --set-file config=config.yaml" $config.cluster }}
{{- $config = deepCopy $config }}
{{- $_ = set $config "scheduler" (omit ($config.scheduler | default dict) "kubeconfig" "context") }}
{{- $listen := printf "%s:%v" .Values.http.host .Values.http.port }}
{{- $own := dict "state_dir" "/var/lib/nodemanager" "scheduler" (dict "type" "kubernetes") "http" (dict "listen" $listen) }}
{{- mergeOverwrite $config $own | toYaml }}
{{- end }}
