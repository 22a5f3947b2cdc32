# Both templates assume a Helm release named shiftwatch in the rollout's namespace.

# A step: fresh pairs until a verdict. Anything but a pass fails the job, and so the rollout.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: shiftwatch-gate
spec:
  args:
    - name: policy
    - {name: max-pairs, value: "3000"}
  metrics:
    - name: gate
      provider:
        job:
          spec:
            backoffLimit: 0  # a second try would be a second chance for a shifted model
            activeDeadlineSeconds: 7200
            template:
              spec:
                restartPolicy: Never
                automountServiceAccountToken: false
                enableServiceLinks: false
                securityContext: {runAsNonRoot: true}
                containers:
                  - name: gate
                    image: registry.example.com/shiftwatch:0.1.0
                    args:
                      - gate
                      - "/etc/shiftwatch/policies/{{args.policy}}.yaml"
                      - --max-pairs
                      - "{{args.max-pairs}}"
                    envFrom:
                      - secretRef: {name: shiftwatch, optional: true}
                    volumeMounts:
                      - {name: policies, mountPath: /etc/shiftwatch/policies, readOnly: true}
                volumes:
                  - name: policies
                    configMap: {name: shiftwatch-policies}
---
# In the background: abort when the daemon sees a shift. A policy that is unknown, or is not being
# tested, meets neither condition. That is inconclusive, and pauses the rollout. A policy that
# takes traffic is not tested for its first ten times `traffic.settle`, so give the metric an
# `initialDelay` for it: 30m with the defaults.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: shiftwatch-watch
spec:
  args:
    - name: policy
    - name: namespace
  metrics:
    - name: verdict
      interval: 1m
      successCondition: result.verdict == "pass" || (result.verdict == "undecided" && result.tested == true)
      failureCondition: result.verdict == "shift"
      consecutiveErrorLimit: 20  # outlasts a restart of the daemon
      provider:
        web:
          url: "http://shiftwatch.{{args.namespace}}.svc:9464/api/v1/policies/{{args.policy}}/verdict"
          jsonPath: "{$}"
