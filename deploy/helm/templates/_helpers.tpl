{{/* Each of these takes (list $ "server") or (list $ "agent"). */}}

{{- define "gpuherd.name" -}}
{{- $release := (first .).Release.Name -}}
{{- ternary $release (print $release "-gpuherd") (contains "gpuherd" $release) | trunc 56 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "gpuherd.selector" -}}
app.kubernetes.io/name: gpuherd
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "gpuherd.labels" -}}
{{ include "gpuherd.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "gpuherd.metadata" -}}
name: {{ include "gpuherd.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "gpuherd.labels" . | nindent 2 }}
{{- end }}

{{/* What both kinds of pod have. */}}
{{- define "gpuherd.pod" -}}
{{- $own := get (first .).Values (last .) -}}
# A Service's variables would look like settings.
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
tolerations: {{ toJson $own.tolerations }}
affinity: {{ toJson $own.affinity }}
{{- end }}

{{/* These take the chart's context. */}}

{{- define "gpuherd.serviceHost" -}}
{{ include "gpuherd.name" (list . "server") }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "gpuherd.publicUrl" -}}
{{- with .Values.server -}}
{{ .publicUrl | default (and .ingress.host (print "https://" .ingress.host)) }}
{{- end }}
{{- end }}

{{/* Only the generated certificate names the Service. */}}
{{- define "gpuherd.urlForAgents" -}}
{{- with .Values.server -}}
{{- if and .enabled (or .tlsSecret .ingress.host) -}}
{{ include "gpuherd.publicUrl" $ }}
{{- else if .enabled -}}
https://{{ include "gpuherd.serviceHost" $ }}
{{- end }}
{{- end }}
{{- end }}
