{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $this := list . "agent" }}
{{- $name := include "gpuherd.name" $this }}
{{- $tags := list }}
{{- range $key, $value := $agent.tags }}
{{- $tags = append $tags (print $key "=" $value) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {{- include "gpuherd.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuherd.labels" $this | nindent 8 }}
      {{- /* The checksum restarts the agents when the token changes. */}}
      annotations: {{ merge (dict "checksum/token" (sha256sum $agent.token)) $agent.podAnnotations | toJson }}
    spec:
      {{- include "gpuherd.pod" $this | nindent 6 }}
      {{- /* Not a default in the values, which Helm would merge with yours. */}}
      {{- if or $agent.nodeSelector $agent.affinity }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      {{- else }}
      nodeSelector: {nvidia.com/gpu.present: "true"}
      {{- end }}
      {{- with $agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      priorityClassName: {{ quote $agent.priorityClassName }}
      serviceAccountName: {{ $name }}
      # NVML names processes by their numbers on the host.
      hostPID: true
      securityContext:
        # The kubelet's socket is root's alone.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: {{ required "Set agent.image, or agent.enabled=false" $agent.image | quote }}
          args: [run]
          env:
            - name: GPUHERD_SERVER
              value: {{ $agent.server | default (include "gpuherd.urlForAgents" .) | required "Set agent.server to the server's URL" | quote }}
            {{- with $agent.caFingerprint }}
            - {name: GPUHERD_CA_FINGERPRINT, value: {{ quote . }}}
            {{- end }}
            - {name: GPUHERD_TOKEN_FILE, value: /run/gpuherd/token}
            - {name: GPUHERD_SPOOL_DIR, value: /var/lib/gpuherd-agent}
            - {name: GPUHERD_TAGS, value: {{ join "," $tags | quote }}}
            - {name: GPUHERD_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if $agent.privileged }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- else }}
            - {name: GPUHERD_WITHOUT, value: kernel-log}
            {{- end }}
            {{- range $agent.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $agent.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $agent.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            {{- end }}
          volumeMounts:
            - {name: token, mountPath: /run/gpuherd, readOnly: true}
            - {name: spool, mountPath: /var/lib/gpuherd-agent}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- range $agent.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: token, secret: {secretName: {{ $agent.tokenSecret | default $name | quote }}}}
        - {name: spool, hostPath: {path: {{ quote $agent.spoolDir }}, type: DirectoryOrCreate}}
        # The folder, since a restart of the kubelet replaces the socket.
        - {name: pod-resources, hostPath: {path: {{ quote $agent.podResourcesDir }}, type: Directory}}
        {{- range $agent.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if not $agent.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
data:
  token: {{ required "Set agent.token or agent.tokenSecret; until there is a server, set agent.enabled=false" $agent.token | b64enc }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
---
{{- /* With the namespace, since these two names are the whole cluster's. */}}
{{- $role := print $name "." .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "gpuherd.labels" $this | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "gpuherd.labels" $this | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
