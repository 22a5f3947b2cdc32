{{- define "shiftwatch.rayPod" -}}
{{- $root := index . 0 -}}
{{- $group := index . 1 -}}
template:
  spec:
    automountServiceAccountToken: false
    securityContext:
      {{- toYaml $root.Values.podSecurityContext | nindent 6 }}
    {{- with $root.Values.imagePullSecrets }}
    imagePullSecrets: {{ toJson . }}
    {{- end }}
    {{- range $key := list "nodeSelector" "tolerations" "runtimeClassName" }}
    {{- with get $group $key }}
    {{ $key }}: {{ toJson . }}
    {{- end }}
    {{- end }}
    containers:
      - name: ray
        image: "{{ $root.Values.image.repository }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}"
        imagePullPolicy: {{ $root.Values.image.pullPolicy }}
        env:
          {{- include "shiftwatch.rayEnv" $root | nindent 10 }}
          {{- with $root.Values.env }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
        resources: {{ toJson $group.resources }}
        # KubeRay's own probes run wget, which the image lacks.
        {{- range $probe := list "readinessProbe" "livenessProbe" }}
        {{ $probe }}:
          httpGet: {path: /api/local_raylet_healthz, port: 52365}
          initialDelaySeconds: 30
          timeoutSeconds: 5
          failureThreshold: 12
        {{- end }}
        # At the daemon's paths, for the certificates and model folders that policies name.
        volumeMounts:
          - {name: policies, mountPath: /etc/shiftwatch/policies, readOnly: true}
          {{- with $root.Values.extraVolumeMounts }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
    volumes:
      - name: policies
        configMap:
          name: {{ $root.Values.existingPolicies | default (printf "%s-policies" (include "shiftwatch.name" $root)) }}
      {{- with $root.Values.extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
{{- if .Values.ray.cluster.enabled }}
{{- $_ := required "ray.cluster needs ray.tokenSecret; see deploy/helm/fleet-values.yaml" .Values.ray.tokenSecret }}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: {{ include "shiftwatch.ray" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
spec:
  # Or else an upgrade would leave the workers on the old image. Needs KubeRay 1.6 or later.
  upgradeStrategy: {type: Recreate}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", dashboard-host: 127.0.0.1}
    {{- include "shiftwatch.rayPod" (list . .Values.ray.cluster.head) | nindent 4 }}
  workerGroupSpecs:
    {{- range $name, $group := dict "cpu" .Values.ray.cluster.workers "gpu" .Values.ray.cluster.gpuWorkers }}
    {{- if $group.replicas }}
    - groupName: {{ $name }}
      replicas: {{ $group.replicas }}
      minReplicas: {{ $group.replicas }}
      maxReplicas: {{ $group.replicas }}
      rayStartParams: {}
      {{- include "shiftwatch.rayPod" (list $ $group) | nindent 6 }}
    {{- end }}
    {{- end }}
{{- end }}
