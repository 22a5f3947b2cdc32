{{- $name := include "shiftwatch.name" . -}}
{{- $postgres := .Values.postgresql.existingSecret -}}
{{- $ray := .Values.ray.address | default (ternary (printf "%s-head-svc:6379" (include "shiftwatch.ray" .)) "" .Values.ray.cluster.enabled) -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- if .Values.gpu.enabled -}}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict .Values.gpu.resource .Values.gpu.count)) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "shiftwatch.metadata" (list . "" dict) }}
spec:
  {{- if $postgres }}
  replicas: {{ add1 .Values.postgresql.standbys }}
  {{- else }}
  # One daemon holds the state's lock, so the old pod must end before the new one starts.
  replicas: 1
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels:
      {{- include "shiftwatch.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "shiftwatch.labels" . | nindent 8 }}
      annotations:
        checksum/secrets: {{ toJson .Values.secrets | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- toYaml (dict $key .) | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: shiftwatch
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if $ray }}
          # The pod joins the cluster as a node that takes no work.
          command:
            - sh
            - -c
            - >-
              ray start --address "$SHIFTWATCH_RAY" --num-cpus 0 --num-gpus 0
              --object-store-memory 250000000 --plasma-directory /tmp
              && exec shiftwatch run /etc/shiftwatch/policies --require-token
          {{- else }}
          args: [run, /etc/shiftwatch/policies, --require-token]
          {{- end }}
          env:
            {{- with .Values.grafanaUrl }}
            - name: SHIFTWATCH_GRAFANA_URL
              value: {{ quote . }}
            {{- end }}
            - name: SHIFTWATCH_EXTERNAL_URL
              value: {{ .Values.externalUrl | default (printf "http://%s.%s.svc:9464" $name .Release.Namespace) | quote }}
            {{- if $postgres }}
            - name: SHIFTWATCH_STATE
              valueFrom:
                secretKeyRef: {name: {{ $postgres | quote }}, key: {{ .Values.postgresql.key | quote }}}
            {{- end }}
            {{- if $ray }}
            - {name: SHIFTWATCH_RAY, value: {{ $ray | quote }}}
            - {name: SHIFTWATCH_RAY_WORKERS, value: {{ .Values.ray.maxWorkers | quote }}}
            {{- include "shiftwatch.rayEnv" . | nindent 12 }}
            {{- end }}
            {{- with .Values.fleetAlpha }}
            - {name: SHIFTWATCH_FLEET_ALPHA, value: {{ . | quote }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if or .Values.secrets .Values.existingSecret }}
          envFrom:
            {{- range compact (list .Values.existingSecret (ternary "" $name (empty .Values.secrets))) }}
            - secretRef:
                name: {{ . }}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            timeoutSeconds: 10
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/shiftwatch}
            - {name: policies, mountPath: /etc/shiftwatch/policies, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: state
          {{- if $postgres }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name }}
          {{- end }}
        - name: policies
          configMap:
            name: {{ .Values.existingPolicies | default (printf "%s-policies" $name) }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
